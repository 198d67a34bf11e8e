"""The release's version, and the version of the files that it writes."""

VERSION = "0.2.0"
FORMAT = 1
