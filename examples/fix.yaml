# Runs the tests, and lets a model rewrite one file until they pass, in one conversation. The tests
# then run what the model wrote, so use a checkout that you can throw away. It needs a model: see
# docs/models.md.
#   dagwire run examples/fix.yaml --input '{"file": "parser.py", "test_args": ["-m", "unittest"]}'
name: fix
input: {test_args: [-m, pytest, -q]}
input_schema: {properties: {file: {type: string}}, required: [file]}
budget: {tokens: 200000}

nodes:
  - id: round
    type: graph
    until: $.green
    max_iterations: 5
    params:
      input:
        file: ${{ input.file }}
        test_args: ${{ input.test_args }}
        messages: ${{ previous.messages ?? [] }}
      graph:
        nodes:
          - id: test
            type: shell
            timeout: 10m
            allow_failure: true
            params: {command: python3, args: "${{ input.test_args }}", env: {PYTHONDONTWRITEBYTECODE: 1}}
          - id: mend
            type: agent
            retry: 3
            params:
              messages: ${{ input.messages }}
              prompt: |
                Change ${{ input.file }} so that these tests pass.
                ${{ nodes.test.output.stdout }}${{ nodes.test.output.stderr }}
              tools:
                - {type: file, name: read, description: Read the file., parameters: {},
                   params: {action: read, path: "${{ input.file }}"}}
                - {type: file, name: write, description: Replace the file.,
                   parameters: {properties: {content: {type: string}}, required: [content]},
                   params: {action: write, path: "${{ input.file }}"}}
        edges:
          - {source: test, target: mend, on: failed}
        output:
          green: ${{ nodes.test.status == 'completed' }}
          messages: ${{ nodes.mend.output.messages ?? [] }}
output: {green: "${{ nodes.round.output.green }}"}
