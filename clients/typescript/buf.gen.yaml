version: v2
clean: true
inputs:
  - directory: ../../protos
  - directory: protos
plugins:
  - local: protoc-gen-ts_proto
    out: src/generated
    strategy: all
    opt:
      - annotateFilesWithVersion=false
      - importSuffix=.js
      - oneof=unions-value
      - outputJsonMethods=false
      - outputServices=generic-definitions
      - removeEnumPrefix=true
      - useExactTypes=false
      # A node's id can be "__proto__", which an object would lose.
      - useMapType=true
