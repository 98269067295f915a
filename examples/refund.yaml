# An agent settles a complaint, with a second agent to read the policy. A person must approve any
# refund over 50, and may change it. It needs a model: see docs/models.md.
#   dagwire run examples/refund.yaml --input '{"complaint": "Order 17, for 80 euros, never came."}'
name: refund
input: {policy: Refund lost orders in full and late ones by a tenth.}
input_schema: {properties: {complaint: {type: string}}, required: [complaint]}
budget: {tokens: 100000}

nodes:
  - id: support
    type: agent
    retry: 3
    params:
      system: Settle the complaint. Ask the adviser first, and end with a reply to the customer.
      prompt: ${{ input.complaint }}
      tools:
        - type: agent
          name: adviser
          description: Ask what the policy allows in a case.
          retry: 3
          params: {system: "Answer from this policy alone: ${{ input.policy }}"}
        - type: value
          name: refund
          description: Refund an order. This example only records the request.
          parameters:
            properties: {order: {type: integer}, euros: {type: number, exclusiveMinimum: 0}}
            required: [order, euros]
          approval: {if: arguments.euros > 50, timeout: 1d}

output: ${{ nodes.support.output.text }}
