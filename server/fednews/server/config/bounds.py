"""The ranges that several numeric options share."""

from typing import Annotated

from pydantic import Field

Positive = Annotated[float, Field(gt=1e-12, lt=1e12, allow_inf_nan=False)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
