# The messages are generated from the same files as Python's.
version: v2
clean: true
inputs:
  - directory: ../../shared
    # Only these and the messages inside them, since a browser downloads their descriptions.
    types:
      - fednews.v1.Bundle
      - fednews.v1.Details
      - fednews.v1.Editorial
      - fednews.v1.Enrolment
      - fednews.v1.FirstFeed
      - fednews.v1.Headlines
      - fednews.v1.Manifest
      - fednews.v1.Model
      - fednews.v1.Notice
      - fednews.v1.Trends
      - fednews.v1.Upload
  - directory: ../fednews/client/feed
plugins:
  - local: protoc-gen-es
    out: src/generated
    include_imports: true
    opt: [target=ts, import_extension=js]
