"""Describes what a bridge is to run: a list of modules, joined by the channels they name.

`spec` has the description and its checks, and `payload_types` the types of outputs. Neither does
any I/O. The other files build such a list from what a user gives: a TOML file (`pipeline_file`), a
Taskbus project (`taskbus_project`), or one Taskbus executable (`taskbus_module`).
"""
