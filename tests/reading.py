"""Helpers for the tests of reading. In their texts a bar ends a line, and a broken bar stands for a bar."""

import io
import shlex

import rankjax as rj
from rankjax.cli.arguments import parse
from rankjax.data.errors import flags
from rankjax.io.options import OPTIONS
from rankjax.io.read import read_with_plan

BELOW, ABSENT = {"unranked": "below"}, {"unranked": "absent"}


def opened(source):
    return io.StringIO(source.replace("|", "\n").replace("¦", "|")) if isinstance(source, str) else source


def read(source, **options):
    """Also checks that the plan, given as options, reads the same."""
    data, plan = read_with_plan(opened(source), options)
    again = rj.read(opened(source), **plan.options)
    assert contents(again) == contents(data), plan.options
    return data


def contents(data):
    arrays = (data.item, data.tier, data.length, data.weight, data.ranker, data.group)
    return data.items, data.ranker_names, data.ties, data.below, data.skipped, [x is None or x.tolist() for x in arrays]


def words(data):
    return [data.in_words(row) for row in range(len(data))]


def typed(options):
    """Options as they come back from the command line."""
    arguments = vars(parse(["inspect", "-", *shlex.split(flags(options))]))
    return {name: arguments[name] for name in OPTIONS if arguments[name] is not None}


def follow(source, **options):
    """The rankings at the end of every chain of remedies, by its flags. A chain that leads nowhere is an error."""

    def ends(added):
        try:
            return {flags(added): rj.read(opened(source), **options | added)}
        except rj.InputError as error:
            steps, message = [added | remedy.options for remedy in error.remedies], str(error)
        assert steps or not added, f"{flags(added)} leads to: {message}"
        assert added not in steps, f"{flags(added)} is offered again"
        return {name: data for step in steps for name, data in ends(step).items()}

    return ends({})
