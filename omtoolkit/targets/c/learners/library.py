"""The header and the source of a learner's library."""

from collections.abc import Mapping

import numpy as np

from omtoolkit.runtime.model import Array
from omtoolkit.targets import c_text as text, learner_design, templating
from omtoolkit.targets.c.code import Code, Comment, Function, Pointer, Statement, Table
from omtoolkit.targets.c.functions import STATE, cleared
from omtoolkit.targets.c.interface import extras
from omtoolkit.targets.c.learners.functions import LearnerFunctions
from omtoolkit.targets.c.learners.lowering import LearnerLowering
from omtoolkit.targets.c.learners.saved import network_digest, saved_format, triangle
from omtoolkit.targets.c.packages.library_files import LibraryFiles, crc_of_first
from omtoolkit.targets.c.printing import Printer
from omtoolkit.targets.c.routines import call
from omtoolkit.targets.c.state import Field, SavedFormat
from omtoolkit.targets.learner_design import Design, Network
from omtoolkit.targets.protocol import Order

_PROTOTYPE_CONSTANTS = {
    "LENGTH_WEIGHT": "Of the log of the features' length, beside their direction.",
    "OLD_MEAN_SAMPLES": "An old mean counts as so many of the user's samples.",
    "BARE_REACH": "Without old means: where a prototype counts as much as the model.",
    "UNTAUGHT_WEIGHT": "Of the model, for a class that the user has not shown.",
    "MOST_COUNT": "A class's count stops here.",
    "MOST_SCATTER_SAMPLES": "Later samples of a class only move its mean.",
    "LEAST_DISTANCE": "So that nothing is divided by 0.",
    "MOST_RATIO": "Of two distances, so that a vote stays finite.",
    "LEAST_SQUARES": "Features with a smaller sum of squares have no direction.",
}
_REPLAY_CONSTANTS = {
    "STEPS_PER_SAMPLE": "The practice that a sample owes,",
    "STEPS_PER_CLASS": "and what a class's first owes besides.",
    "OLD_PERIOD": "One step in so many takes an old sample.",
    "HELD_SLOT": "Each class's sample in this slot is held back for the checks.",
    "SMOOTHING": "The share of a target that is spread over all classes.",
    "CHECK_STEPS": "After so many steps, a check follows the batch.",
    "TOLERATED_LOSS": "A check lets the network lose one in so many held-back samples.",
    "RETRY_RATE": "Each failed check multiplies the rate by this.",
    "MOST_FAILURES": "Then it rests until the next sample.",
    "FIT_STEPS": "The fit is a mean over about so many of the user's samples.",
    "NETWORK_WEIGHT": "Beside the prototypes' 1, once it fits all of the user's samples.",
}
_FIRST_RATE, _SAVED = Pointer("state", "first_rate"), Code("&{}", Pointer("state", "saved"))
_LEAST_PIVOT_SHARE = 0.05  # Of the prior's mean variance. Only rounding can take a pivot below it.


def own_tables(lowering: LearnerLowering) -> tuple[dict[str, Array], dict[str, Array]]:
    """Those of the prototypes, and those of replay. C has no empty table, so one gets a zero."""
    design, prior = lowering.design, lowering.design.prior
    prototypes = {
        "prior_scatter": prior.scatter.T[np.triu_indices(len(prior.scatter))],
        "old_means": prior.means if lowering.has_old else np.zeros(1, np.float32),
        "has_old_mean": prior.has_mean,
    }
    if not (network := design.network):
        return prototypes, {}
    starts = np.searchsorted(network.old.labels, range(design.classes + 1))
    replay = {
        "old_samples": network.old.rows,
        "old_starts": starts.astype(np.int32),
        "held_samples": network.held.rows,
        "held_labels": network.held.labels.astype(np.int16),
    }
    return prototypes, {k: v if v.size else np.zeros(1, v.dtype) for k, v in replay.items()}


def hand_written(design: Design) -> list[str]:
    names = ("prototypes.c", "replay.c" if design.network else "prototypes_alone.c", "answering.c")
    return [templating.template(__package__, name) for name in names]


class LearnerLibrary(LibraryFiles):
    """`learned` is the saved state that it starts from, or empty if it has learned nothing."""

    def __init__(
        self,
        lowering: LearnerLowering,
        order: Order,
        learned: bytes = b"",
        novelty_threshold: float | None = None,
    ) -> None:
        self.lowering, self.design = lowering, lowering.design
        self.learned, self._threshold = learned, novelty_threshold
        super().__init__(order, _summary(self.design), lowering.inputs, lowering.state)
        self.functions = list(LearnerFunctions(lowering, order.name))

    def own(self, template: str, **fields: object) -> str:
        """A template may declare the inputs with `$parameters`, and pass on `$arguments`."""
        parameters = ", ".join(f"const {end.type_in(self.name)} *{end.name}" for end in self.inputs)
        return self.filled(
            template, __package__, parameters=parameters, arguments=self._arguments, **fields
        )

    @property
    def _arguments(self) -> str:
        return ", ".join(end.name for end in self.inputs)

    def defines(self) -> dict[str, object]:
        defines: dict[str, object] = {"CLASSES": self.design.classes, "ALL": "(-1)"}
        if self._threshold is not None:
            about = text.comment("Above it, take an input for no known class.")
            defines["NOVELTY_THRESHOLD"] = f"{text.literal(float(self._threshold))} {about}"
        return defines

    def declarations(self) -> str:
        return self.own("learner.h")

    def hand_written(self) -> list[str]:
        return [*super().hand_written(), *hand_written(self.design)]

    def code(self, printer: Printer) -> list[str]:
        network, (prototype_tables, replay_tables) = self.design.network, own_tables(self.lowering)
        parts = [*map(printer.function, self.functions), self._prototypes(prototype_tables)]
        voting = "add_votes(state, measure_distances(state))"
        if network:
            parts.append(self._replay(network, replay_tables))
            voting = f"add_network(state, {self._arguments}, {voting})"
        else:
            parts.append(self.own("prototypes_alone.c"))
        parts.append(self.own("answering.c", voting=text.block([f"{voting};"], depth=2)))
        last = (
            self._init(),
            *extras(self.name, self.lowering.inputs, _FIRST_RATE if network else None),
        )
        return [part.strip() for part in (*parts, *map(printer.function, last))]

    def _prototypes(self, tables: Mapping[str, Array]) -> str:
        design, size = self.design, self.design.features.size
        least_pivot = _LEAST_PIVOT_SHARE * float(design.prior.scatter.trace()) / size
        constants = {
            "LENGTH": (size, "The values that describe a sample."),
            "TRIANGLE": (triangle(size), "The values in half of a symmetric matrix of them."),
            "POINTS": (self.lowering.points, "The user's means and the old, padded to be even."),
            "KEPT": (design.kept, "The first so many classes are the model's own."),
            "HAS_OLD": (self.lowering.has_old, "Whether it knows their means in the old data."),
            "PRIOR_SAMPLES": (float(design.prior.samples), "What the prior scatter counts as."),
            "LEAST_PIVOT": (least_pivot, "Only rounding can take a value of D below it."),
        }
        return self.own("prototypes.c", **_definitions(constants, _PROTOTYPE_CONSTANTS, tables))

    def _replay(self, network: Network, tables: Mapping[str, Array]) -> str:
        outputs = network.training.signature.main_head.size
        constants = {
            "PER_CLASS": (f"{network.per_class}u", "Slots for the user's samples."),
            "ROW_BYTES": (network.row_bytes, "Of each."),
            "HELD_OLD": (len(network.held.labels), "Old samples that are held back,"),
            "HELD_OLD_MODEL_HITS": (network.held_model_hits, "and how many the model gets right."),
            "FIRST_OUTPUT": (self.design.classes - outputs, "One output stands for class 1."),
        }
        definitions = _definitions(constants, _REPLAY_CONSTANTS, tables)
        return self.own("replay.c", **definitions)

    def _init(self) -> Function:
        body: list[Statement] = [cleared(STATE, self.state.size_bytes)]
        if self.learned:
            table = Table("learned", np.frombuffer(self.learned, "<u4"))
            body += [call("copy_bytes", _SAVED, table, len(self.learned)), Code("rebuild(state)")]
        else:
            body.append(Code(f"state->saved.classes = {self.name.upper()}_CLASSES"))
            body.append(Code(f"{self.name}_forget(state, {self.name.upper()}_ALL)"))
        if network := self.design.network:
            body.append(Code("{} = {}", _FIRST_RATE, network.training.config.learning_rate))
        return Function("void", f"{self.name}_init", {"state": f"{self.name}_state *"}, body)

    def sealing(self) -> list[Statement]:
        saved, words = saved_format(self.design), network_digest(self.design)
        return [
            *(Code(f"state->saved.network_digest[{n}] = 0x{words[n]:08x}") for n in (0, 1)),
            Code(f"state->saved.network_crc = {_network_crc(saved) if saved.appendix else 0}"),
            crc_of_first(str(saved.body_end_bytes)),
        ]

    def measuring(self) -> list[Statement]:
        name, body_end_bytes = self.name.upper(), saved_format(self.design).body_end_bytes
        missing_bytes = f"({name}_CLASSES - classes) * (1 + LENGTH) * sizeof(float)"
        return [
            Comment("Earlier firmware may have had fewer classes."),
            Code("uint32_t classes"),
            call("copy_bytes", "&classes", "bytes + SEAL_BYTES", "sizeof classes"),
            Code(f"if (classes > {name}_CLASSES) return {name}_ERROR_FOREIGN"),
            Code(f"const size_t missing_bytes = {missing_bytes}"),
            Code(f"const size_t size_bytes = {body_end_bytes} - missing_bytes"),
        ]

    def checking(self, saved: SavedFormat) -> list[Statement]:
        if not saved.appendix:
            return super().checking(saved)
        first, second = network_digest(self.design)
        start = Pointer("bytes", offset=saved.offset_bytes("network_digest"))
        refusal = f"if (is_own && {{}}) return {self.name.upper()}_ERROR_DAMAGED"
        faults = (
            Code(f"network[2] != {_network_crc(saved)}"),
            *self.bad_floats(saved, saved.appendix),
        )
        return [
            *super().checking(saved),
            Comment("Earlier firmware may have had another network, or none."),
            Code("uint32_t network[3]"),
            call("copy_bytes", "network", start, "sizeof network"),
            Code(f"const int is_own = network[0] == 0x{first:08x} && network[1] == 0x{second:08x}"),
            *(Code(refusal, fault) for fault in faults),
        ]

    def saved_length(self, field: Field) -> object:
        is_last = field.name == "prototypes"
        return "(int)classes * (1 + LENGTH)" if is_last else super().saved_length(field)

    def after_loading(self) -> list[Statement]:
        statements = [
            *super().after_loading(),
            call("fill_bytes", "prototype_of(state, (int)classes)", 0, "missing_bytes"),
            Code(f"state->saved.classes = {self.name.upper()}_CLASSES"),
            Code("rebuild(state)"),
        ]
        if (saved := saved_format(self.design)).appendix:
            start, size_bytes = saved.body_end_bytes, saved.appendix_bytes
            statements += [
                Code(f"unsigned char *const rest = (unsigned char *)&state->saved + {start}"),
                Code(f"if (is_own) memmove(rest, bytes + {start}, {size_bytes})"),
                Code("if (!is_own) {}", call("fill_bytes", "rest", 0, size_bytes)),
                Code("if (!is_own) restart(state)"),
                Comment("The firmware that saved it may have had other old samples."),
                Code("if (state->saved.to_check) start_check(state)"),
            ]
        return statements


def _network_crc(saved: SavedFormat) -> str:
    return f"checksum(bytes + {saved.body_end_bytes}, {saved.appendix_bytes})"


def _definitions(
    own: Mapping[str, tuple[object, str]], shared: Mapping[str, str], tables: Mapping[str, Array]
) -> dict[str, str]:
    """`shared` describes constants that Python uses too."""
    constants = {**own, **{name: (getattr(learner_design, name), shared[name]) for name in shared}}
    lines = (
        f"#define {name} {text.literal(value)} {text.comment(about) * bool(about)}".rstrip()
        for name, (value, about) in constants.items()
    )
    return {
        "constants": "\n".join(lines),
        "tables": "\n".join(text.table(name, values) for name, values in tables.items()),
    }


def _summary(design: Design) -> str:
    method = "prototypes"
    if network := design.network:
        ranks = " ".join(
            f"{index}:{rank}" for index, rank in network.training.selection.ranks.items()
        )
        method += f" and by replay of {network.per_class} samples a class on the plan {ranks}"
    return (
        f"A learner of {design.classes} classes, by {method}, with features from "
        f"{design.source.graph.operators[design.features.kernel_index]} of the model "
        f"{design.source.model.name}. {templating.SIGNATURE}"
    )
