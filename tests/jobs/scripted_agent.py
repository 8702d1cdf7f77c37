"""A stand-in for an agent, over real gRPC. The test decides each message that it sends."""

import queue
import secrets
import threading

import rbnb
from rbnb.client.connection import Connection
from rbnb.model.times import to_duration
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.endpoint import resolve

Kind = pb.AttemptOutcome


def task(name="work", *, backoff=0, max_instances=1, **fields):
    return pb.TaskOffer(
        name=name, backoff=to_duration(backoff), max_instances=max_instances, **fields
    )


class ScriptedAgent:
    """One connection of such an agent. It sends heartbeats while `beating` is true."""

    def __init__(self, server, *tasks, name="puppet", token=None, **fields):
        self.offer = pb.AgentOffer(
            id=secrets.token_hex(8), name=name, tasks=tasks or [task()], strict=True, **fields
        )
        self.held = {}
        self.beating = True
        self._connection = Connection(resolve(server, token))
        self.connect()

    def connect(self):
        self._out, self._in = queue.SimpleQueue(), queue.SimpleQueue()
        first = pb.AgentRequest(offer=self.offer)
        first.offer.held.extend(self.held.values())
        self._out.put(first)
        try:
            self._replies = self._connection.read("RunJobs", self._messages(self._out))
        except rbnb.Error:
            self._out.put(None)
            raise
        threading.Thread(target=self._listen, args=(self._replies, self._in), daemon=True).start()
        self.expect("welcome")

    def disconnect(self):
        self._replies.__exit__()
        self._out.put(None)

    def close(self):
        self.disconnect()
        self._connection.close()

    def expect(self, kind):
        reply = self._in.get(timeout=30)
        if isinstance(reply, Exception):
            raise reply
        assert reply.WhichOneof("kind") == kind, reply
        return getattr(reply, kind)

    def take(self):
        assignment = self.expect("assignment")
        self.held[assignment.attempt.key] = assignment.attempt
        return assignment.attempt

    def send(self, **kind):
        self._out.put(pb.AgentRequest(**kind))

    def write(self, attempt, number, text):
        self.send(output=pb.AttemptOutput(key=attempt.key, number=number, text=text))

    def end(self, attempt, kind=Kind.KIND_COMPLETED, reason=""):
        self.send(outcome=pb.AttemptOutcome(key=attempt.key, kind=kind, reason=reason))
        assert self.expect("settled") == attempt.key
        del self.held[attempt.key]

    def run(self, kind=Kind.KIND_COMPLETED, reason=""):
        self.end(attempt := self.take(), kind, reason)
        return attempt.job

    def _messages(self, outbox):
        while True:
            try:
                if (message := outbox.get(timeout=0.05)) is None:
                    return
                yield message
            except queue.Empty:
                if self.beating:
                    yield pb.AgentRequest()

    def _listen(self, replies, inbox):
        try:
            for reply in replies:
                inbox.put(reply)
        except rbnb.Error as error:
            inbox.put(error)
