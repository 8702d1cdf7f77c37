"""Delivers the commands that one Taskbus module writes to the modules that they address."""

from dataclasses import dataclass

from rbnb.bridge.graph.spec import Module
from rbnb.bridge.input.stdin_queue import MAX_COMMAND_BYTES, MAX_COMMANDS, StdinQueue
from rbnb.bridge.report import Report
from rbnb.bridge.taskbus.packets import command_fields, pack_command


@dataclass(eq=False)
class CommandBusMember:
    """A Taskbus module on the command bus."""

    module: Module
    stdin_queue: StdinQueue
    report: Report
    name: str | None = None  # its address: the `source` field of the first command that it sent


class CommandBus:
    """Routes commands between the Taskbus modules of one graph."""

    def __init__(self) -> None:
        self.members: list[CommandBusMember] = []

    def route(self, sender: CommandBusMember, text: str) -> None:
        """Queue a command for each module that its `destin` field names, or for "all".

        A command never returns to its sender, and stays within the sender's project or sub-project.
        """
        if len(text) > MAX_COMMAND_BYTES:
            sender.report.fault(
                "long commands", f"a command of over {MAX_COMMAND_BYTES >> 10} KiB is dropped"
            )
            return
        fields = command_fields(text)
        if "source" not in fields or "destin" not in fields:
            sender.report.warn_once(
                "command",
                f"the command {text[:80]!r} lacks a source or a destin, so no one gets it",
            )
            return
        sender.name = sender.name or fields["source"]
        packet, names = pack_command(fields), {each.strip() for each in fields["destin"].split(",")}
        for member in self.members:
            module = member.module
            listens = member is not sender and module.commands and module.bus == sender.module.bus
            if not (listens and names & {"all", member.name}) or member.stdin_queue.ended:
                continue
            if not member.stdin_queue.put_command(packet) and module.inputs:
                member.report.warn_once(
                    "commands", f"over {MAX_COMMANDS} commands wait for it; the oldest are dropped"
                )
