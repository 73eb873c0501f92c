kind: Workflow
name: order
version: "1"
description: Charge for an order, wait for approval, then ship it or refund it.

start:
  run: "@actions/charge"
  input_mapping:
    order_id: $.input.order_id
    amount: $.input.amount
  retry:
    max_attempts: 3
    backoff: exponential
    initial_delay_ms: 500
  transitions:
    success: approval
    declined: Declined

steps:
  approval:
    wait_for_signal:
      type: approval
      timeout_ms: 86400000
      on_timeout: refund
    transitions:
      approved: ship
      rejected: refund

  ship:
    run: "@actions/ship"
    input_mapping:
      order_id: $.input.order_id
      approver: $.steps.approval.output.by?
    transitions:
      success: flo.Completed
      failure: refund

  refund:
    run: "@actions/refund"
    input_mapping:
      charge_id: $.steps.start.output.charge_id
    transitions:
      success: Refunded

terminals:
  Declined:
    status: failed
  Refunded:
    status: cancelled
