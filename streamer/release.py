"""This release's number. It is not looked up, since spark-submit can run the code without installing it."""

VERSION = "0.2.0"
