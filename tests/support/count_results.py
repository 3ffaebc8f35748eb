"""count_results PASSED FAILED [JUNIT_XML...]: prints the totals, and exits 1 if any failed."""

import sys
from collections import Counter
from xml.etree import ElementTree


def outcome(case: ElementTree.Element) -> str:
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    return "passed" if case.find("skipped") is None else "skipped"


def main(passed: str, failed: str, *reports: str) -> int:
    counts = Counter(passed=int(passed), failed=int(failed))
    for report in reports:
        counts.update(outcome(case) for case in ElementTree.parse(report).iter("testcase"))
    print(f"{counts['skipped']} skipped")
    print(f"{counts['passed']} passed, {counts['failed']} failed")
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
