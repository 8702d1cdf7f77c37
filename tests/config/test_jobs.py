"""A bad config names its place."""

import re

import pytest

import rbnb
from rbnb.config.server import parse_config
from rbnb.jobs.agent.config import Task, read_agent_config

WORK = '[tasks.work]\ncommand = ["true"]\n'
EVENT = '[triggers.t]\ntask = "work"\nwatch = "lab/x"\n'
CRON = '[triggers.t]\ntask = "work"\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_task_needs_only_its_command(tmp_path, encoding):
    (tmp_path / "a.toml").write_text(WORK, encoding, newline="\r\n")
    config = read_agent_config(tmp_path / "a.toml")
    assert (config.folder, config.tasks) == (tmp_path, {"work": Task(command=("true",))})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it needs from 1 to 200 tasks"),
        ("[tasks.work\n", "line 1"),
        ("[task.work]", "unknown key 'task'; did you mean 'tasks'?"),
        ('command = ["true"]', "it belongs under [tasks.NAME]"),
        (WORK + 'name = "big"', "unknown key 'tasks.work.name'; move it above the first [table]"),
        ("[tasks.work]", "tasks.work needs exactly one of"),
        (WORK + 'function = "a:b"', "tasks.work needs exactly one of"),
        ('[tasks.work]\ncommand = "python a.py"', "tasks.work.command: no shell runs it"),
        ('[tasks.work]\ncommand = "a:b"', 'write function = "a:b"'),
        ('[tasks.work]\nfunction = "a.b"', "tasks.work.function: 'a.b' is not MODULE:FUNCTION"),
        ('[tasks."a b"]', "not 'a b'"),
        (WORK + 'schedule = "* 0-25 * * *"', "tasks.work.schedule: '* 0-25 * * *' has a bad hour"),
        ('schedule = "* * *"\n' + WORK, "schedule: '* * *' needs five fields, not 3"),
        (WORK + 'schedule = "* 22-6 * * *"', "a range cannot wrap"),
        ('timezone = "Mars"\n' + WORK, "timezone: 'Mars' is not a zone"),
        (WORK + 'timeout = "soon"', "tasks.work.timeout: "),
        (WORK + "timeout = 0", "tasks.work.timeout: it must be more than 0"),
        (WORK + "resources = -1", "tasks.work.resources: -1 is not from 0"),
        (WORK + 'max_instances = "2"', "tasks.work.max_instances must be a whole number"),
        (WORK + "retries = 101", "tasks.work.retries: 101 is not from 0 to 100"),
        (WORK + "units = true", "tasks.work.units is for an export"),
        ('[tasks.e]\noutput = "a.csv"', "tasks.e.output: 'a.csv' needs {start} or {id}"),
        ('[tasks.e]\noutput = "{id}.xls"', "must end in one of .csv"),
        ('[tasks.e]\noutput = "{id}{source}.csv"', "can hold only {start}, {end}, {id}"),
        ('[tasks.e]\noutput = "{id.real}.csv"', "can hold only"),
        ('[tasks.e]\noutput = "{id.csv"', "has a stray brace"),
        ('[tasks.export]\ngaps = "fill"', "tasks.export: gaps=fill is for wav and flac"),
        ('[tasks.e]\noutput = "{id}/"\ngaps = "fill"', "tasks.e: gaps=fill is for wav and flac"),
        ('[tasks.e]\noutput = "{id}.wav"\ngaps = "skip"', "tasks.e: gaps is 'skip', and should"),
        ('[tasks.e]\noutput = "{id}.NDJSON"\nunits = true', "tasks.e: a row of units is for csv"),
    ],
)
def test_a_bad_file_of_an_agent(tmp_path, text, message):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(rbnb.InvalidArgument, match=r"a\.toml: .*" + re.escape(message)):
        read_agent_config(tmp_path / "a.toml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CRON, "triggers.t needs `cron`, or `on`"),
        (CRON + 'cron = "61 * * * *"', "triggers.t.cron: '61 * * * *' has a bad minute field"),
        (CRON + 'cron = "0 0 30 2 *"', "triggers.t.cron: '0 0 30 2 *' has a bad day"),
        (CRON + 'cron = "hourly"', "triggers.t.cron: 'hourly' needs five fields"),
        (CRON + 'cron = "0 * * * *"\ntimezone = "../x"', "triggers.t.timezone: '../x' is not"),
        (CRON + 'cron = "0 * * * *"\nabove = 1', "triggers.t.above does not go with `cron`"),
        (CRON + 'cron = "0 * * * *"\ncommand = ["rm"]', "unknown key 'triggers.t.command'"),
        ('[triggers.t]\ncron = "0 * * * *"', "triggers.t.task is missing"),
        (EVENT + 'on = "treshold"', "did you mean 'threshold'?"),
        (EVENT + 'on = "threshold"', "triggers.t needs `above`, `below` or both"),
        (EVENT + 'on = "threshold"\nabove = "2 g"', "triggers.t.above: it must be a number"),
        (EVENT + 'on = "threshold"\nabove = 1\nbelow = 2', "every value is above 1 or below 2"),
        (EVENT + 'on = "sample"\nbefore = "-1s"', "triggers.t.before: "),
        (EVENT + 'on = "sample"\nmetadata = {Time = "x"}', "a trigger sets 'Time' itself"),
        (EVENT + 'on = "sample"\nchannels = ["{source}-cam"]', "only as a whole source's name"),
        (EVENT + 'on = "sample"\nchannels = ["cam/{source}"]', "only as a whole source's name"),
        (EVENT + 'on = "silence"', "triggers.t.for is missing"),
        (EVENT + 'on = "leave"', "it is a source that can leave: write 'lab'"),
        (CRON + 'on = "sample"\nwatch = "_*"', "one job could cause the next"),
        (CRON + 'on = "sample"\nwatch = "_log"', "it may not reach _log"),
        (CRON + 'on = "sample"\nwatch = "far:lab/x"', "is behind a route"),
        ("[jobs]\nkeep = 0", "jobs.keep: 0 is not from 1"),
    ],
)
def test_a_bad_trigger(tmp_path, text, message):
    with pytest.raises(rbnb.InvalidArgument, match=re.escape(message)):
        parse_config(text, tmp_path)
