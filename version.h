#ifndef VERSION_H_
#define VERSION_H_

namespace tokendraw {

inline constexpr char kVersion[] = "0.2.0";

}  // namespace tokendraw

#endif  // VERSION_H_
