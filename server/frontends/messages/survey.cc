#include "server/frontends/messages/survey.h"

#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/wire_format_lite.h"
#include "tokendraw/v1/sampler.pb.h"

namespace tokendraw {
namespace {

using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedInputStream;

// A one-byte varint becomes eight.
constexpr uint64_t kListGrowth = 8;
// An unknown field of two bytes is kept as an entry and a string.
constexpr uint64_t kPerField = 48;

bool IsMessage(uint32_t tag, int field) {
  return tag == WireFormatLite::MakeTag(field, WireFormatLite::WIRETYPE_LENGTH_DELIMITED);
}

// Any field may be kept as an unknown one, so this counts them at every depth.
uint64_t OverheadOf(CodedInputStream& input, uint32_t tag,
                    const google::protobuf::Descriptor& parent) {
  const auto type = WireFormatLite::GetTagWireType(tag);
  const auto* field = type == WireFormatLite::WIRETYPE_LENGTH_DELIMITED
                          ? parent.FindFieldByNumber(WireFormatLite::GetTagFieldNumber(tag))
                          : nullptr;
  const int start = input.CurrentPosition();
  if (!field || !field->message_type()) {
    // Malformed bytes end the survey; the parser will refuse them.
    if (!WireFormatLite::SkipField(&input, tag)) input.Skip(INT32_MAX - input.CurrentPosition());
    return kPerField *
           (type == WireFormatLite::WIRETYPE_START_GROUP ? input.CurrentPosition() - start : 1);
  }
  uint64_t overhead = kPerField;
  const auto limit = input.ReadLengthAndPushLimit();
  while (const uint32_t inner = input.ReadTag())
    overhead += OverheadOf(input, inner, *field->message_type());
  input.PopLimit(limit);
  return overhead;
}

void SurveyFields(CodedInputStream& input, Survey& survey) {
  while (const uint32_t tag = input.ReadTag()) {
    const int start = input.CurrentPosition();
    survey.parsed_bytes += OverheadOf(input, tag, *v1::SampleRequest::descriptor());
    const bool stays_flat = IsMessage(tag, v1::SampleRequest::kLogitsFieldNumber) ||
                            IsMessage(tag, v1::SampleRequest::kMaskFieldNumber);
    survey.parsed_bytes += (input.CurrentPosition() - start) * (stays_flat ? 1 : kListGrowth);
    if (IsMessage(tag, v1::SampleRequest::kParamsFieldNumber)) {
      ++survey.params;
      survey.parsed_bytes += 2 * sizeof(v1::Params);  // with its validated twin
    }
    if (IsMessage(tag, v1::SampleRequest::kDraftsFieldNumber)) {
      ++survey.drafts;
      survey.parsed_bytes += 2 * sizeof(v1::Draft);
    }
  }
}

}  // namespace

Survey SurveyRequest(google::protobuf::io::ZeroCopyInputStream& bytes, bool is_step) {
  CodedInputStream input(&bytes);
  Survey survey;
  if (!is_step) {
    SurveyFields(input, survey);
    return survey;
  }
  constexpr uint32_t kIdTag = WireFormatLite::MakeTag(v1::SampleStreamRequest::kIdFieldNumber,
                                                      WireFormatLite::WIRETYPE_VARINT);
  while (const uint32_t tag = input.ReadTag()) {
    if (tag == kIdTag) {
      if (!input.ReadVarint64(&survey.step_id)) break;
    } else if (IsMessage(tag, v1::SampleStreamRequest::kRequestFieldNumber)) {
      const auto limit = input.ReadLengthAndPushLimit();
      SurveyFields(input, survey);
      if (!input.Skip(input.BytesUntilLimit())) break;
      input.PopLimit(limit);
    } else if (!WireFormatLite::SkipField(&input, tag)) {
      break;
    }
  }
  return survey;
}

}  // namespace tokendraw
