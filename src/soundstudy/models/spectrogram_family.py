"""What the families that learn straight from a log-mel spectrogram share."""

from soundstudy.hashing import code_digest
from soundstudy.models import teacher
from soundstudy.models.family import Examples, Extractor
from soundstudy.models.features import LogMel, LogMelVariants, Waveform, per_frame
from soundstudy.models.keras_family import KerasFamily
from soundstudy.models.recipe import SpectrogramRecipe
from soundstudy.models.sampling import Sampler, SpectrogramSampler

_MODERN_CODE = (
    "soundstudy.audio.invented",
    "soundstudy.audio.perturbations",
    "soundstudy.audio.scenes",
    "soundstudy.models.modern_sampling",
    "soundstudy.models.recipe",
    "soundstudy.models.teacher",
)


class SpectrogramFamily(KerasFamily):
    training: SpectrogramRecipe = SpectrogramRecipe()

    @property
    def input_shape(self) -> tuple[int, int, int]:
        return (*self.frontend.shape, 1)

    def prepare(self) -> None:
        if self.training.distil:
            teacher.EXTRACTOR.backbone.path()

    def validation_extractors(self) -> dict[str, Extractor]:
        return {"log_mel": LogMel(per_frame(self.frontend))}

    def extractors(self) -> dict[str, Extractor]:
        extractors = self.validation_extractors()
        if self.training.perturbs:
            extractors["waveform"] = Waveform.above(self.frontend.sample_rate_hz)
        elif self.training.augment:
            extractors["variants"] = LogMelVariants(per_frame(self.frontend))
        if self.training.distil:
            extractors["teacher"] = teacher.EXTRACTOR
        return extractors

    def sampler(self, examples: Examples, class_count: int) -> Sampler:
        if self.training.perturbs:
            from soundstudy.models.modern_sampling import ModernSampler  # imports SciPy

            return ModernSampler(examples, self, self.training.without_variants(), class_count)
        return SpectrogramSampler(examples, self, class_count)

    def rough_seconds(self, clip_count: int, audio_s: float) -> float:
        seconds = super().rough_seconds(clip_count, audio_s)
        if self.training.perturbs:
            scenes = self.rough_windows(clip_count, audio_s) / self.training.reuse
            seconds += scenes * (1e-3 if self.training.distil else 5e-4)
        return seconds

    def sources(self) -> list[str]:
        return [code_digest(__name__, *(_MODERN_CODE if self.training.perturbs else ()))]
