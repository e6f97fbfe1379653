"""What every JUnit file has, whoever wrote it: its XML, properties and times."""

import math
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError
from xml.parsers import expat

from defusedxml import EntitiesForbidden
from defusedxml.ElementTree import XMLParser

from npu_reports.errors import ReportError
from npu_reports.utils.files import cannot

_CUT_OFF = ("no element found", "unclosed token", "partial character", "unclosed CDATA section")


def parse(path: Path) -> Element:
    parser = XMLParser()
    try:
        parser.feed(path.read_bytes().lstrip(b" \t\r\n"))
        root = parser.close()
    except OSError as error:
        raise cannot("read", path, error) from error
    except EntitiesForbidden as error:
        line = parser.parser.CurrentLineNumber
        raise ReportError(f"{path}:{line}: declares the entity {error.name!r:.60}. JUnit needs none.") from error
    except ParseError as error:
        detail = expat.ErrorString(error.code)
        cause = "the XML is cut off" if detail in _CUT_OFF else "not well-formed XML"
        raise ReportError(f"{path}:{error.position[0]}: {cause} ({detail}).") from error
    except (ValueError, LookupError) as error:
        raise ReportError(f"{path}:1: its encoding cannot be read ({error}). Save the file as UTF-8.") from error
    if root.tag not in ("testsuites", "testsuite"):
        raise ReportError(f"{path}: not a JUnit file: it begins with <{root.tag:.60}>, not <testsuites>.")
    return root


def properties_of(owner: Element) -> dict[str, str]:
    return {each.get("name", ""): each.get("value", "") for each in owner.iterfind("properties/property")}


def seconds_of(case: Element) -> float:
    time = case.get("time") or "0"
    try:
        # Surefire writes 1,234.5, and a writer that follows its locale writes 0,5.
        seconds = float(time.replace(",", "" if "." in time else "."))
    except ValueError:
        raise ValueError(f"the time of {case.get('name')!r:.200} is {time!r:.60}, not a number of seconds.") from None
    return seconds if math.isfinite(seconds) else 0.0
