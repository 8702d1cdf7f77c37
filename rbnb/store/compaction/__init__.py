"""Work in the background that makes rings smaller and quicker to read, and changes no answer.

Each step reads in a snapshot, computes outside of it, and then submits a change. The ring may have
moved on by then, so the change first checks that its inputs are still there. In a cluster each
server does this for itself, and none of it is logged.

| Module | Job |
| --- | --- |
| `compactor` | The thread, which decides what to do and when |
| `compression` | Compresses sealed blocks |
| `consolidation` | Merges late layers, summarizes them, and collects their expired fragments |
"""
