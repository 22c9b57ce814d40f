# The messages are generated from the same files as Python's.
version: v2
clean: true
inputs:
  - directory: ../../shared
    paths: [../../shared/fednews/shared/gateway/gateway.proto]
  - directory: ../fednews/client/feed
plugins:
  - local: protoc-gen-es
    out: src/generated
    include_imports: true
    opt: [target=ts, import_extension=js]
