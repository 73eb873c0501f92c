"""Each operation of the command line, the HTTP API and the dashboard, written once.

`registry` finds them, `params` reads their parameters, `reach` says what they touch, and `wire` spells their JSON.
"""
