version: v2
plugins:
  - local: [.ci/tool, protoc-gen-go]
    out: proto
    opt: paths=source_relative
  - local: [.ci/tool, protoc-gen-go-grpc]
    out: proto
    opt: paths=source_relative
