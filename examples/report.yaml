# Sizes up a code base. The three surveys run side by side, and the report waits for what it names.
#   dagwire run examples/report.yaml --input '{"folder": "../another-project"}'
name: report
input: {folder: ., long_file: 400}

nodes:
  - id: sizes
    type: script
    params:
      runner: python
      dir: ${{ input.folder }}
      script: |
        import json, os
        lines = {}
        for folder, folders, names in os.walk("."):
            folders[:] = [name for name in folders if name[0] != "." and name != "node_modules"]
            for name in names:
                if name.endswith((".py", ".ts", ".js", ".go", ".rs", ".java", ".c")):
                    with open(os.path.join(folder, name), "rb") as file:
                        lines[os.path.relpath(file.name)] = sum(1 for _ in file)
        longest = max(lines, key=lines.get, default=None)
        print(json.dumps({"files": len(lines), "lines": sum(lines.values()),
                          "longest": {"path": longest, "lines": lines.get(longest, 0)}}))

  # Not every folder is a git repository, so these two may fail.
  - id: commits
    type: shell
    allow_failure: true
    params: {command: git, args: [rev-list, --count, HEAD], dir: "${{ input.folder }}"}
  - id: latest
    type: shell
    allow_failure: true
    params: {command: git, args: [log, "-1", "--pretty=format:%s"], dir: "${{ input.folder }}"}

  - id: history
    type: value
    if: nodes.commits.status == 'completed'
    params:
      commits: ${{ from_json(nodes.commits.output.stdout) }}
      latest: ${{ nodes.latest.output.stdout }}

  - id: advice
    type: value
    params: Consider splitting ${{ nodes.sizes.output.json.longest.path }}.

edges:
  - {source: sizes, target: advice, condition: $.json.longest.lines > input.long_file}

output:
  code: ${{ nodes.sizes.output.json }}
  history: ${{ nodes.history.output }}
  advice: ${{ nodes.advice.output ?? 'No file is too long.' }}
