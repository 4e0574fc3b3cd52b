"""Options for a model and its training."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

ModelName = Literal["tagnn", "srgnn", "surge", "popular", "knn"]
_MODEL_SETTINGS = {"hidden_channels", "dropout", "max_events", "epsilon", "layout"}


class TrainOptions(BaseModel):
    """What is left as `None` follows from the preset and the data."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    preset: Literal["tuned", "paper"] = Field("tuned", description="Our settings or the paper's.")
    epochs: int | None = Field(None, ge=1, description="Train this long, with no validation.")
    seed: int = Field(0, ge=0, lt=2**63, description="The same seed gives the same model.")
    batch_size: int | None = Field(None, ge=1, description="Examples in a step.")
    learning_rate: float | None = Field(None, gt=0, description="Adam's peak rate.")
    hidden_channels: int | None = Field(None, ge=1, le=4096, description="Size of an item vector.")
    dropout: float | None = Field(None, ge=0, lt=1, description="Dropout rate.")
    max_events: int | None = Field(None, ge=1, description="Events of a history the model reads.")
    epsilon: float | None = Field(None, gt=0, le=1, description="SURGE: share of pairs linked.")
    layout: Literal["auto", "edges", "csr", "dense"] | None = Field(
        None, description="SURGE: how its graph is stored."
    )
    settings: dict[str, Any] = Field({}, description="Any other model setting: --settings.NAME V.")
    exclude_seen: bool | None = Field(
        None, description="Never recommend a history's own items; by default, if they never repeat."
    )
    device: str = Field("cpu", description="cpu, cuda, cuda:N, or auto for CUDA if there is one.")
    precision: Literal["auto", "float32", "bfloat16"] = Field(
        "auto", description="Of training products; auto is bfloat16 where the hardware has it."
    )

    def model_settings(self) -> dict[str, Any]:
        return self.settings | self.model_dump(include=_MODEL_SETTINGS, exclude_none=True)

    def recipe_changes(self) -> dict[str, Any]:
        return self.model_dump(include={"epochs", "batch_size", "learning_rate"}, exclude_none=True)
