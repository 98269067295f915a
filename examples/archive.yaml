# Archives a folder, proves that the archive restores, and tidies up however that goes.
#   dagwire run examples/archive.yaml --input '{"folder": "docs"}'
name: archive
input: {archive: backup.tar.gz}
input_schema:
  properties: {folder: {type: string}, archive: {type: string}}
  required: [folder]
deadline: 1h

nodes:
  - id: pack
    type: shell
    idempotent: true
    params: {command: tar, args: [-czf, "${{ input.archive }}", -C, "${{ input.folder }}", .]}

  - id: verify
    type: script
    depends_on: pack
    idempotent: true
    params:
      env:
        ARCHIVE: ${{ input.archive }}
        FOLDER: ${{ input.folder }}
        TRIAL: restore-${{ run.id }}
      script: |
        mkdir -p "$TRIAL" && tar -xzf "$ARCHIVE" -C "$TRIAL" && diff -r -- "$FOLDER" "$TRIAL"

  - id: size
    type: file
    depends_on: pack
    params: {action: stat, path: "${{ input.archive }}"}

  - id: tidy
    type: shell
    depends_on: verify
    finally: true
    params: {command: rm, args: [-rf, "restore-${{ run.id }}"]}

output: {archive: "${{ input.archive }}", bytes: "${{ nodes.size.output.size }}"}
