"""The rule that each family of operators adds its refusals to."""

from collections.abc import Iterable

from omtoolkit.targets.kernel_rules import Rule

# Where TFLite Micro has this operator and type, but refuses, crashes or gives garbage. Each
# completes a sentence that starts with "TFLite Micro".
refusals_of = Rule[Iterable[str]]("tflite_micro_refusals", ())
