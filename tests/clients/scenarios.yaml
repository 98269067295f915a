# Every scenario is played once for each language.
#
# A step's first key is a driver's operation (see README.md) or a method of `Play` in runner.py.
#   expect:  the result. An object may have further keys; a list must match member by member.
#            {$contains: TEXT} and {$length: N} match loosely.
#   error:   the call must fail, and this matches its error.
#   as:      names the result, for later steps to use as <name.field>.
# <language>, <folder> (an empty one) and <large> (6 MiB of text) are always there.
# {$repeat: VALUE, times: N} is a list, and {$text: N} is N characters.

# These share a server and a client.
calls:
  run gives the output:
    - run:
        graph:
          input: {name: nobody}
          nodes: [{id: a, type: value, params: {value: "hello ${{ input.name }}"}}]
        input: {name: "wörld \0 🌍"}
      expect: {status: completed, output: {a: {value: "hello wörld \0 🌍"}}, error: null}

  the server parses a document:
    - run: {graph: "nodes:\n  - {id: a, type: value, params: {value: [1, 2.5, null]}}"}
      expect: {output: {a: {value: [1, 2.5, null]}}}

  a failed run is a result:
    - run:
        graph:
          nodes:
            - {id: a, type: sleep, params: {duration_ms: 86400000}, timeout: 1ms}
            - {id: b, type: noop, depends_on: a}
      expect: {status: failed, failed_node: a, error: {reason: TIMEOUT}}
      as: run
    - get: {run_id: <run.id>}
      expect: {nodes: {a: {status: failed, attempts: 1, error: {reason: TIMEOUT}}, b: {status: skipped}}}

  a request id gives the same run again:
    - submit: {graph: &one {nodes: [{id: a, type: noop}]}, request_id: once-<language>}
      as: first
    - submit: {graph: *one, request_id: once-<language>}
      expect: {id: <first.id>}
    - wait: {run_id: <first.id>}
      expect: {id: <first.id>, status: completed}
    - submit: {graph: {nodes: [{id: b, type: noop}]}, request_id: once-<language>}
      error: {type: conflict}

  a watch starts after a sequence and ends with its run:
    - submit: {graph: {nodes: [{id: a, type: value, params: {value: 7}}]}}
      as: run
    - watch: {run_id: <run.id>, after: 1}
    - until: {kind: node_completed}
      expect: {node_id: a, output: {value: 7}}
    - next:
      expect: {kind: workflow_completed, output: {a: {value: 7}}}
    - next:
      expect: null

  faults are a typed error:
    - submit:
        graph: &faulty {nodes: [{id: a, type: noop, depends_on: x}, {id: b, type: noop, depends_on: b}]}
      error:
        type: invalid_graph
        reason: UNKNOWN_DEPENDENCY
        message: task "a" depends on unknown task "x"
        faults: &faults
          - reason: UNKNOWN_DEPENDENCY
            field: nodes[0].depends_on
            message: task "a" depends on unknown task "x"
          - {reason: SELF_DEPENDENCY, hint: {$contains: remove}}
    - validate: {graph: *faulty}
      expect: {valid: false, faults: *faults}

  an error has the faults that its status had no room for:
    - submit: {graph: {nodes: {$repeat: {id: a, type: noop}, times: 201}}}
      error: {type: invalid_graph, reason: DUPLICATE_ID, faults: {$length: 200}}

  validate gives layers:
    - validate:
        graph: {nodes: [{id: a, type: noop}, {id: b, type: noop}, {id: c, type: noop, depends_on: a}]}
      expect: {valid: true, layers: [[a, b], [c]]}

  an unknown run is not found:
    - get: {run_id: absent}
      error: {type: not_found}
    - cancel: {run_id: absent}
      error: {type: not_found}

  large values come back whole:
    - run: {graph: {nodes: [{id: a, type: value, params: {value: <large>}}]}}
      expect: {output: {a: {value: <large>}}}
      as: run
    - get: {run_id: <run.id>}
      expect: {output: {a: {value: <large>}}, nodes: {a: {output: {value: <large>}}}}
    - watch: {run_id: <run.id>}
    - until: {kind: node_completed}
      expect: {output: {value: <large>}}

  params are those that a node really got:
    - run:
        graph:
          nodes:
            - {id: a, type: value, params: {value: <large>}}
            - {id: b, type: value, params: {value: "${{ input.word }}"}}
            - {id: c, type: noop, if: "false"}
        input: {word: filled}
      as: run
    - params: {run_id: <run.id>, node_id: a}
      expect: {value: <large>}
    - params: {run_id: <run.id>, node_id: b}
      expect: {value: filled}
    - params: {run_id: <run.id>, node_id: c}
      error: {type: conflict, reason: NO_PARAMS}

  get reads every page:
    - run:
        graph:
          nodes:
            - id: each
              type: value
              for_each: input.items
              params: {value: "${{ input.text }}"}
        input: {items: {$repeat: 0, times: 30}, text: {$repeat: 1234567, times: 10000}}
      as: run
    - get: {run_id: <run.id>}
      expect: {nodes: {$length: 31}}

  integers are exact:
    - run:
        graph: {nodes: [{id: a, type: value, params: {value: "${{ input.numbers }}"}}]}
        input:
          numbers: &numbers [9007199254740993, -123456789012345678901234567890, 0.1, "9007199254740993"]
      expect: {output: {a: {value: *numbers}}}

  an approval carries data:
    - run:
        graph: &asking
          nodes: [{id: ask, type: human, params: {prompt: "Ship?", context: {risk: 3}, approvers: [owner]}}]
      expect: {status: waiting}
      as: run
    - approvals: {run_id: <run.id>}
      expect: [{run_id: <run.id>, node_id: ask, prompt: "Ship?", context: {risk: 3}}]
    - approve: {run_id: <run.id>, node_id: ask, by: guest}
      error: {type: permission_denied}
    - approve: {run_id: <run.id>, node_id: ask, by: owner, comment: fine, data: {copies: 2}}
    - wait: {run_id: <run.id>}
      expect: {status: completed, output: {ask: {comment: fine, data: {copies: 2}}}}
    - reject: {run_id: <run.id>, node_id: ask, by: owner}
      error: {type: conflict}

  a rejection fails the run:
    - run: {graph: *asking}
      as: run
    - reject: {run_id: <run.id>, node_id: ask, by: owner}
    - wait: {run_id: <run.id>}
      expect: {status: failed, error: {reason: REJECTED}}

  a node and a run can be cancelled:
    - submit:
        graph:
          nodes:
            - {id: a, type: sleep, params: {duration_ms: 86400000}, allow_failure: true}
            - {id: b, type: sleep, params: {duration_ms: 86400000}}
      as: run
    - cancel: {run_id: <run.id>, node_id: a}
      expect: running
    - cancel: {run_id: <run.id>, reason: enough}
      expect: cancelled
    - get: {run_id: <run.id>}
      expect: {error: {message: {$contains: enough}}, nodes: {a: {status: cancelled}, b: {status: cancelled}}}

  an open run takes more nodes:
    - submit: {graph: {open: true, nodes: [{id: a, type: value, params: {value: 1}}]}}
      as: run
    - extend:
        run_id: <run.id>
        graph: {nodes: [{id: b, type: value, params: {value: ["${{ nodes.a.output.value }}"]}}]}
      expect: {nodes: {b: {status: completed, output: {value: [1]}}}}
    - extend: {run_id: <run.id>, graph: {nodes: [{id: b, type: noop}]}}
      error: {type: invalid_graph, reason: DUPLICATE_ID}
    - extend:
        run_id: <run.id>
        graph:
          nodes:
            - {id: c, type: value, params: {value: &wide {$repeat: 1234567, times: 30000}}}
            - {id: d, type: value, params: &same {value: "${{ nodes.c.output.value }}"}}
            - {id: e, type: value, params: *same}
            - {id: f, type: value, params: *same}
            - {id: g, type: value, params: *same}
            - {id: h, type: value, params: *same}
            - {id: last, type: value, params: *same}
      expect: {nodes: {c: {status: completed}, last: {output: {value: *wide}}}}
    - extend: {run_id: <run.id>, close: true}
      expect: {status: completed}

# These also share a worker. The server's largest value is 8,000,000 bytes.
work:
  values pass through a worker unchanged:
    - run: {graph: {nodes: [{id: a, type: <language>.echo, params: {numbers: *numbers, text: <large>}}]}}
      expect: {output: {a: {numbers: *numbers, text: <large>}}}

  a handler has its context, and is heard in order:
    - submit:
        graph:
          nodes:
            - {id: a, type: <language>.context}
            - {id: b, type: <language>.context, depends_on: a}
      as: run
    - watch: {run_id: <run.id>}
    - until: {kind: node_progress}
      expect: {node_id: a, fraction: 0.5, message: half}
    - until: {kind: node_output}
      expect: {node_id: a, channel: output, text: one}
    - until: {kind: node_output}
      expect: {node_id: a, channel: notes, text: two}
    - until: {kind: node_usage, node_id: a}
    - until: {kind: workflow_completed}
    - get: {run_id: <run.id>}
      expect:
        nodes:
          b:
            metadata: {seen: true}
            output:
              run_id: <run.id>
              node_id: b
              attempt: 1
              inputs: {a: {data: {node_id: a}, metadata: {seen: true}}}

  more nodes than its capacity all run:
    - run:
        graph:
          nodes: [{id: each, type: <language>.echo, for_each: input.items, params: {n: "${{ item }}"}}]
        input: {items: {$repeat: 1, times: 200}}
      expect: {output: {each: {$repeat: {n: 1}, times: 200}}}

  failures are retried unless they are permanent:
    - run:
        graph:
          nodes:
            - {id: mends, type: <language>.fail, params: {times: 1}, retry: {count: 2, delay: 1ms}}
            - {id: lost, type: <language>.fail, params: {times: 1, permanent: true}, retry: 2}
            - {id: bug, type: <language>.crash}
      as: run
    - get: {run_id: <run.id>}
      expect:
        nodes:
          mends: {status: completed, output: 2}
          lost: {attempts: 1, output: {left: 1}, error: {reason: REFUSED, message: told to fail}}
          bug: {error: {reason: FAILED, message: {$contains: boom}}}

  a reason that the handler chose steers nothing:
    - run:
        graph:
          nodes:
            - {id: a, type: <language>.fail, params: {times: 1, reason: INTERRUPTED}, idempotent: true}
            - {id: b, type: <language>.fail, params: {times: 1, reason: NOT_STARTED}}
      as: run
    - get: {run_id: <run.id>}
      expect: {nodes: {a: {status: failed, attempts: 1}, b: {status: failed, attempts: 1}}}

  a cached result is kept apart by the inputs that its handler read:
    - run:
        graph: &reading
          nodes:
            - {id: a, type: value, params: {value: "${{ input.n }}"}}
            - {id: b, type: <language>.context, depends_on: a, cache: {}}
        input: {n: 1}
    - run: {graph: *reading, input: {n: 2}}
      expect: {output: {b: {inputs: {a: {data: {value: 2}}}}}}

  the server checks params against the worker's schema:
    - submit: {graph: {nodes: [{id: a, type: <language>.big, params: {size: many}}]}}
      error: {type: invalid_graph, reason: INVALID_PARAMS}

  an oversized result fails only its node:
    - run: {graph: {nodes: [{id: a, type: <language>.big, params: {size: 8000001}}]}}
      expect: {status: failed, error: {reason: LIMIT_EXCEEDED}}
    - run: {graph: {nodes: [{id: a, type: <language>.big, params: {size: 3}}]}}
      expect: {output: {a: xxx}}

  a timeout stops the handler:
    - run: {graph: {nodes: [{id: a, type: <language>.hold, params: {path: <folder>/a}, timeout: 500ms}]}}
      expect: {status: failed, error: {reason: TIMEOUT}}
      as: run
    - await_file: {path: <folder>/a.stopped}
    - cost: {run_id: <run.id>}
      expect: 3.0

  a cancel stops the handler, and what it has spent counts:
    - submit: {graph: &holding {nodes: [{id: a, type: <language>.hold, params: {path: <folder>/a}}]}}
      as: run
    - watch: {run_id: <run.id>}
    - until: {kind: node_usage}
    - cancel: {run_id: <run.id>}
    - until: {kind: workflow_cancelled}
    - await_file: {path: <folder>/a.stopped}
    - cost: {run_id: <run.id>}
      expect: 3.0

  a file passes from a client through a handler and back:
    - create_file: {path: <folder>/in, size: 5000001}
    - upload: {path: <folder>/in, media_type: image/png}
      expect: {size: 5000001, media_type: image/png}
      as: file
    - run: {graph: &copying {nodes: [{id: a, type: <language>.copy, params: {file: <file>}}]}}
      expect: {output: {a: {size: 5000001, media_type: application/x-copy}}}
      as: run
    - download: {file: <run.output.a>, path: <folder>/out}
    - same_files: {paths: [<folder>/in, <folder>/out]}
      expect: true

  an empty file is a file, and a value must fit its file:
    - create_file: {path: <folder>/in}
    - upload: {path: <folder>/in}
      expect: {size: 0, media_type: application/octet-stream}
      as: file
    - run: {graph: *copying}
      expect: {output: {a: {size: 0}}}
    - download: {file: {$blob: <file.$blob>, size: 1, media_type: a/b}, path: <folder>/out}
      error: {type: invalid_request}
    - download: {file: {$blob: "00000000000000000000000000000000", size: 1, media_type: a/b}, path: <folder>/out}
      error: {type: not_found}

  a handler's own TIMEOUT or INTERRUPTED is a failure of the handler:
    - run:
        graph:
          nodes:
            - {id: a, type: <language>.fail, params: {times: 1, reason: TIMEOUT}}
            - {id: b, type: <language>.fail, params: {times: 1, reason: INTERRUPTED}}
      as: run
    - error_kinds: {run_id: <run.id>}
      expect: {a: failed, b: failed}

# Their client is behind an nginx that ends whatever is silent for 100 ms.
impatient:
  a wait is sent again:
    - run: {graph: {nodes: &slow [{id: a, type: sleep, params: {duration_ms: 150}}]}}
      expect: {status: completed, output: {a: {slept_ms: 150}}}
    - submit: {graph: {open: true, nodes: []}}
      as: run
    - extend: {run_id: <run.id>, graph: {nodes: *slow}, close: true}
      expect: {status: completed, nodes: {a: {status: completed, attempts: 1}}}

  a watch that is reset resumes:
    - submit: {graph: {nodes: [{id: a, type: sleep, params: {duration_ms: 300}}]}}
      as: run
    - watch: {run_id: <run.id>}
    - until: {kind: workflow_completed}
    - next:
      expect: null

# Their client and worker are behind an nginx with its defaults.
proxied:
  a request over the size limit says so:
    - submit: {graph: *one, input: {text: {$text: 2000000}}}
      error: &too_large
        type: invalid_request
        reason: LIMIT_EXCEEDED
        message: {$contains: client_max_body_size}
    - create_file: {path: <folder>/in, size: 3000000}
    - upload: {path: <folder>/in}
      error: *too_large

  a result over the size limit fails its node, and says so:
    - run: {graph: {nodes: [{id: a, type: <language>.big, params: {size: 2000000}, retry: {count: 3}}]}}
      expect: {error: {reason: LIMIT_EXCEEDED, message: {$contains: client_max_body_size}}}
      as: run
    - get: {run_id: <run.id>}
      expect: {nodes: {a: {attempts: 1}}}

  results that add up past the size limit all arrive:
    - run:
        graph:
          nodes:
            - {id: a, type: <language>.big, params: {size: 100000}, for_each: {$repeat: 1, times: 30}}
            - {id: b, type: <language>.big, params: {size: 1000000}}
      expect: {output: {a: {$repeat: {$length: 100000}, times: 30}, b: {$length: 1000000}}}

# Each of these has a server and a client of its own.
alone:
  a wrong token is refused:
    client_env: {DAGWIRE_TOKEN: wrong}
    steps:
      - submit: {graph: *one}
        error: {type: authentication}

  a watch and a worker outlast a restart, and the worker then drains:
    steps:
      - start_workers: {languages: [<language>]}
      - submit:
          graph:
            nodes:
              - {id: a, type: <language>.hold, params: {path: <folder>/a}}
              - {id: b, type: <language>.hold, params: {path: <folder>/b}, depends_on: a}
              - {id: c, type: <language>.echo, depends_on: b}
        as: run
      - watch: {run_id: <run.id>}
      - until: {text: holding, node_id: a}
      - await_health: {liveness: true, readiness: true}
      - stop_server:
      - await_health: {liveness: true, readiness: false}
      - restart_server:
      - await_health: {liveness: true, readiness: true}
      - create_file: {path: <folder>/a}
      - until: {kind: node_completed}
        expect: {node_id: a, output: 1}
      - until: {text: holding, node_id: b}
      - drain_worker:
      - create_file: {path: <folder>/b}
      - await_worker_exit:
        expect: 0
      - get: {run_id: <run.id>}
        expect: {nodes: {a: {attempts: 1}, b: {status: completed, output: 1}, c: {status: pending}}}
      - cost: {run_id: <run.id>}
        expect: 2.0

  a handler that never yields keeps its lease:
    server_flags: &short_lease [--limit, worker_lease_ms=3000]
    steps:
      - start_workers: {languages: [<language>]}
      - run: {graph: {nodes: [{id: a, type: <language>.burn, params: {ms: 4000}}]}}
        expect: {status: completed, output: {a: 1}}

  one graph spans every language while a worker is killed:
    server_flags: *short_lease
    steps:
      - start_workers: {languages: [python, typescript, go]}
      - submit:
          graph:
            nodes:
              - {id: first, type: python.echo, params: {numbers: *numbers}}
              - {id: second, type: typescript.echo, params: {numbers: "${{ nodes.first.output.numbers }}"}}
              - {id: held, type: <language>.hold, params: {path: <folder>/a}, depends_on: second, idempotent: true}
              - {id: third, type: go.echo, params: {numbers: "${{ nodes.second.output.numbers }}"}, depends_on: held}
        as: run
      - watch: {run_id: <run.id>}
      - until: {kind: node_usage}
      - kill_worker:
      - create_file: {path: <folder>/a}
      - start_workers: {languages: [<language>]}
      - until: {kind: node_retrying}
        expect: {node_id: held, error: {reason: INTERRUPTED}}
      - until: {kind: workflow_completed}
        expect: {output: {third: {numbers: *numbers}}}
      - get: {run_id: <run.id>}
        expect: {nodes: {first: {attempts: 1}, second: {attempts: 1}, held: {output: 2}}}
      - cost: {run_id: <run.id>}
        expect: 2.0
