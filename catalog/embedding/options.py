"""What a user can say about an embedding job. Each field is a flag of `evenrank embed`."""

from dataclasses import dataclass

IMAGE_MODEL = "facebook/dinov2-small"
TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


@dataclass(frozen=True)
class EmbedOptions:
    image_column: str | None = None
    text_columns: tuple[str, ...] = ()
    id_column: str | None = None
    model: str | None = None  # a name on Hugging Face, or a folder
    batch_size: int = 32
    device: str | None = None  # a GPU where there is one
