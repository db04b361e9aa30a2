"""`worth`: an estimate of `retrained` from one run, by masked projection."""

from fedinspect.contribution.score import Score
from fedinspect.errors import InputError


class Worth(Score):
    name = "worth"

    def check(self, setting):
        raise InputError("todo")
