"""What all stored records share."""

from pydantic import BaseModel, ConfigDict

FORMAT = 2
Interval = tuple[float, float]


class Record(BaseModel):
    """Stored data. None stands for a number that is undefined or unknown; NaN is never stored."""

    model_config = ConfigDict(allow_inf_nan=False)


class Estimate(Record):
    """A number with its 95% interval, and its true value where a simulation knows that."""

    value: float | None
    interval: Interval | None = None
    truth: float | None = None
