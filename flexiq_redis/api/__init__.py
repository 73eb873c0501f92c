"""Each operation of the command line, the HTTP API and the dashboard, written once.

`registry` finds them, `params` reads their parameters, `authorization` guards them, and `wire` spells their JSON.
"""
