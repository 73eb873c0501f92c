"""Each operation of the command line, the HTTP API and the dashboard, written once.

An area's module, such as `jobs`, declares its operations: each one's parameters, answer, scopes and plan. Parameters
and answers are a `message`, from which `decoding`, `encoding` and `schema` make their JSON. `registry` finds an
operation, and every door runs it through `dispatch`.
"""
