"""The crash harness: `python -m tools.crash --kills 200 --seed 1`.

Sources write numbered frames while the server and the clients are killed and their connections
fail. The harness then checks that:

- every acknowledged frame is stored once, whole and in order;
- a ring holds exactly the frames that its limits demand;
- every subscriber saw each frame once, or was told what it lost;
- no sink saw a frame that later vanished;
- a spool keeps, across a kill, every frame that was synced to it or was a second old;
- a source whose wall clock steps gives true times, which keep their order and do not bunch up;
- a ring that gets late, repeated and replacing frames and hides equals a sorted list;
- an archive of format 1 loses nothing while it is upgraded and compressed.

A run has four steps:

- Plan. The seed gives a list of rounds (`plan`). Each round has some failures to inject, such as a
  killed client or a cut connection, and a crash point at which the server is killed.
- Run. A scenario (`scenarios`, chosen with `--setup`) carries out the plan. Its `supervisor` starts
  real servers and clients (`processes`, through `forks`), with a relay on each connection. The
  sources write the frames of `workload`, and a corrector takes the steps of `corrections`. Every
  process prints what it did and saw to its `journal`, and the supervisor gathers the journals in
  `observations`.
- Audit. At the end, a restarted server is read from its first frame to its last (`audit`).
- Check. A checker (`checks`) works out from the sources' journals what each ring must hold,
  compares that with the audit and with the sinks' journals, and prints a report. Each broken
  promise is printed as a `FAULT`. So is a run in which too little happened to prove anything.

rbnb has no hooks for any of this. `injection` patches it from outside, in the child processes: for
the crash points, for clocks that step, and for the bugs that `--plant` adds to show that the checks
catch them.

The seed fixes the plan and the data, but not how the processes interleave or when a clock steps.
SIGKILL leaves the kernel's page cache alone, so a run says nothing about a loss of power.
"""
