"""Loading the model behind prompts as soon as somebody opens a study, so that their first prompt does not wait."""

from contextlib import suppress

from ctlabel.engine.registry import PROMPTER
from ctlabel.errors import Refusal
from ctlabel.server.background.repeater import Repeater
from ctlabel.store.site import Site

AFTER_OPENING_SECONDS = 5  # the study and its first model come first


def warming_up(site: Site) -> Repeater:
    was_open = False

    def step() -> float:
        nonlocal was_open
        if was_open:
            with suppress(Refusal):  # the first prompt says what is wrong
                PROMPTER.warm_up()
            return 3600
        was_open = bool(site.leases.open_studies())
        return AFTER_OPENING_SECONDS if was_open else 2

    return Repeater("Warming up", step)
