"""What the families that learn straight from a log-mel spectrogram share."""

from soundstudy.hashing import code_digest
from soundstudy.models import teacher
from soundstudy.models.family import Examples, Extractor
from soundstudy.models.features import LogMel, LogMelVariants, per_frame
from soundstudy.models.keras_family import KerasFamily
from soundstudy.models.modern_sampling import ModernSampler
from soundstudy.models.recipe import SpectrogramRecipe
from soundstudy.models.sampling import Sampler, SpectrogramSampler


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
        if self.training.augment:
            extractors["variants"] = LogMelVariants(per_frame(self.frontend))
        if self.training.distil:
            extractors["teacher"] = teacher.EXTRACTOR
        return extractors

    def sampler(self, examples: Examples, class_count: int) -> Sampler:
        if self.training.perturbs:
            return ModernSampler(examples, self, self.training, class_count)
        return SpectrogramSampler(examples, self, class_count)

    def sources(self) -> list[str]:
        modern = (ModernSampler.__module__, teacher.__name__, "soundstudy.audio.perturbations")
        return [code_digest(__name__, *(modern if self.training.perturbs else ()))]
