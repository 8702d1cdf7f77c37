"""The crash harness: `python -m tools.crash --kills 200 --seed 1`.

Sources write numbered frames while the server and the clients are killed and their links fail.
Every process keeps a journal, and from those the harness checks that:

- every acknowledged frame is stored once, whole and in order;
- a ring holds exactly the frames that its limits demand;
- every subscriber saw each frame once, or was told what it lost;
- no sink saw a frame that later vanished;
- a spool brings across a kill every frame that was synced to it, or was a second old;
- a source whose wall clock steps gives true times, which keep their order and do not bunch up.

`--setup mirror` and `--setup cluster` do the like for those, and their packages say what they add.

The seed fixes the plan and the data, but not how the processes interleave or when a clock steps.
SIGKILL leaves the kernel's page cache alone, so a run says nothing about a loss of power.

| Part | Modules |
| --- | --- |
| What is written | `rings`, `frames`, `journal` |
| The child processes | `source`, `sink`, `resizer`, `server` |
| Inside them | `plants`; a source's `clocks` and `deadline`; the server's `traps` |
| The run | `crew`, `host`, `forks`, `audit`; for one server `plan`, `rig`, `storm` |
| The verdict | `evidence`, `ledger`, `sightings`, `retention`, `tally` |
| For one server | `stamps`, `verdict` |
"""
