# Plans a piece of research, looks into each question side by side, rewrites a report until a critic
# is content, and saves it once a person agrees. It needs a model: see docs/models.md.
#   dagwire run examples/research.yaml --input '{"topic": "heat pumps in cold climates"}'
name: research
input: {report: report.md}
input_schema: {properties: {topic: {type: string}}, required: [topic]}
budget: {tokens: 500000}

nodes:
  - id: plan
    type: ai
    retry: 3
    params:
      prompt: "List the questions that a short report on this must answer: ${{ input.topic }}"
      schema:
        type: object
        properties: {questions: {type: array, items: {type: string}, minItems: 1, maxItems: 5}}
        required: [questions]

  - id: findings
    type: agent
    for_each: nodes.plan.output.json.questions
    allow_failure: true
    retry: 3
    params:
      prompt: "Answer from pages that you fetch, and name them: ${{ item }}"
      max_turns: 6
      tools:
        - type: http
          name: fetch
          description: Get a web page.
          parameters: {properties: {url: {type: string}}, required: [url]}
          timeout: 20s
          retry: 2
          cache: {ttl: 1h}
          rate: {key: research, per_second: 5}

  - id: report
    type: graph
    until: $.content
    max_iterations: 3
    on_max: complete
    params:
      input:
        findings: ${{ nodes.findings.output[*].text }}
        draft: ${{ previous.text ?? 'none yet' }}
        critique: ${{ previous.critique ?? 'none yet' }}
      graph:
        nodes:
          - id: write
            type: ai
            retry: 3
            params:
              prompt: |
                Write a report in Markdown from these findings: ${{ input.findings }}
                Your last draft: ${{ input.draft }}
                Its critique: ${{ input.critique }}
          - id: critic
            type: ai
            retry: 3
            params:
              prompt: "Is this report clear, and does it name its sources? ${{ nodes.write.output.text }}"
              schema:
                type: object
                properties: {content: {type: boolean}, critique: {type: string}}
                required: [content, critique]
        output:
          text: ${{ nodes.write.output.text }}
          content: ${{ nodes.critic.output.json.content }}
          critique: ${{ nodes.critic.output.json.critique }}

  - id: approve
    type: human
    params: {prompt: "Save this as ${{ input.report }}?", context: "${{ nodes.report.output }}"}

  - id: save
    type: file
    depends_on: approve
    params: {action: write, path: "${{ input.report }}", content: "${{ nodes.report.output.text }}"}
