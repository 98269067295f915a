# Checks a service's /healthz, and if it is down, finds out whether the name, the port or the service is at
# fault. Each result is appended to health.log.
#   dagwire run examples/health.yaml --input '{"host": "localhost", "port": 8080}'
name: health
input: {host: localhost, port: 80}

nodes:
  - id: request
    type: http
    allow_failure: true
    timeout: 5s
    retry: 2
    params: {url: "http://${{ input.host }}:${{ input.port }}/healthz"}

  - {id: name, type: dns, allow_failure: true, params: {name: "${{ input.host }}"}}
  - {id: port, type: tcp, allow_failure: true, params: {address: "${{ input.host }}:${{ input.port }}"}}

  - id: verdict
    type: value
    join: always
    params:
      up: ${{ nodes.request.status == 'completed' }}
      problem: ${{ nodes.name.error.message ?? nodes.port.error.message ?? nodes.request.error.message ?? null }}

  - id: record
    type: file
    params: {action: append, path: health.log, content: "${{ nodes.verdict.output }}\n"}

edges:
  - {source: request, target: name, on: failed}
  - {source: request, target: port, on: failed}

output: ${{ nodes.verdict.output }}
