"""Every model, in the order that viewers list them. The first to produce a structure is its default."""

from ctlabel.errors import NotFound
from ctlabel.pipelines.common.pipeline import Pipeline
from ctlabel.pipelines.coronary.pipeline import Coronary
from ctlabel.pipelines.heart.pipeline import Heart
from ctlabel.pipelines.liver.grading import LiverGrade
from ctlabel.pipelines.liver.pipeline import Liver
from ctlabel.pipelines.lung.pipeline import Lung
from ctlabel.pipelines.lymph_node.pipeline import LymphNode, LymphNodeBoxes
from ctlabel.pipelines.mediastinum.pipeline import Mediastinum
from ctlabel.pipelines.nodule.pipeline import LungNodule, LungNoduleClick

PIPELINES: dict[str, Pipeline] = {
    pipeline.name: pipeline
    for pipeline in (
        Lung(),
        LungNodule(),
        LungNoduleClick(),
        Mediastinum(),
        LymphNode(),
        LymphNodeBoxes(),
        Heart(),
        Coronary(),
        Liver(),
        LiverGrade(),
    )
}
SAVED = "saved"


def pipeline_named(name: str) -> Pipeline:
    if name not in PIPELINES:
        raise NotFound(f"There is no model {name[:60]!r}; the models are {', '.join(PIPELINES)}.")
    return PIPELINES[name]


def trained_pipeline(name: str) -> Pipeline:
    """The pipeline by which `name`'s weights are trained and scored."""
    return PIPELINES[pipeline_named(name).learner.name]


def suppliers_of(structure: str, user: Pipeline) -> list[Pipeline]:
    """The models to ask for a structure, in turn."""
    default = next(pipeline for pipeline in PIPELINES.values() if structure in pipeline.labels)
    return [PIPELINES[user.suppliers[structure]], default] if structure in user.suppliers else [default]
