"""Every model: the built-in ones in the order that viewers list them, and then a site's own.

The first to produce a structure is its default.
"""

from collections.abc import Sequence

from ctlabel.catalog.names import model_name_for
from ctlabel.catalog.structures import BY_NAME, in_drawing_order
from ctlabel.errors import NotFound, Refusal
from ctlabel.grading.regime import CohortRegime
from ctlabel.learning.regimes import Regime
from ctlabel.learning.splits import MIN_PATIENTS
from ctlabel.learning.versions import Versions
from ctlabel.pipelines.common.pipeline import Pipeline
from ctlabel.pipelines.coronary.pipeline import Coronary
from ctlabel.pipelines.heart.pipeline import Heart
from ctlabel.pipelines.liver.grading import LiverGrade
from ctlabel.pipelines.liver.pipeline import Liver
from ctlabel.pipelines.lung.pipeline import Lung
from ctlabel.pipelines.lymph_node.pipeline import LymphNode, LymphNodeBoxes
from ctlabel.pipelines.mediastinum.pipeline import Mediastinum, MediastinumLearner
from ctlabel.pipelines.nodule.pipeline import LungNodule, LungNoduleClick
from ctlabel.pipelines.own import OwnModel
from ctlabel.pipelines.prompt.pipeline import Prompter
from ctlabel.store.site import Site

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
PROMPTER = Prompter()
SCRIBBLES = f"{PROMPTER.name}_scribbles"  # its name in Slicer's Scribbles panel
_RESERVED = (SAVED, PROMPTER.name, SCRIBBLES, "all", "any", "")
_REGIMES = {LiverGrade.name: CohortRegime()}
FEATURES = MediastinumLearner.shipped  # what a site's own models start from


def own_pipelines(site: Site) -> dict[str, Pipeline]:
    """Return the models that a site has defined, trained yet or not."""
    catalog = site.definitions.structures()
    return {name: OwnModel(name, own, catalog, FEATURES) for name, own in site.definitions.models().items()}


def pipelines_of(site: Site | None) -> dict[str, Pipeline]:
    return PIPELINES | own_pipelines(site) if site else PIPELINES


def pipeline_named(name: str, site: Site | None = None) -> Pipeline:
    """Find a built-in model, or one of the site's. The site's may also be called by their structure's spelling."""
    if name in PIPELINES:
        return PIPELINES[name]
    if name == PROMPTER.name:
        raise Refusal(f"{name} follows a person's prompts; it cannot be trained, scored or run on a whole cohort.")
    pipelines = pipelines_of(site)
    if (own := model_name_for(name)) in pipelines.keys() - PIPELINES.keys():
        return pipelines[own]
    hint = "" if site else " A site's own models need --studies."
    raise NotFound(f"There is no model {name[:60]!r}; the models are {', '.join([*pipelines, PROMPTER.name])}.{hint}")


def trained_pipeline(name: str, site: Site | None = None) -> Pipeline:
    """Return the pipeline by which `name`'s weights are trained and scored."""
    return pipeline_named(pipeline_named(name, site).learner.name, site)


def trained_pipelines(site: Site) -> list[Pipeline]:
    return [pipeline for pipeline in pipelines_of(site).values() if pipeline.name == pipeline.learner.name]


def untrained_pipelines(site: Site) -> list[Pipeline]:
    """Return a model for each structure that no model draws, and that has labels enough to try."""
    pipelines, catalog = pipelines_of(site), site.definitions.structures()
    taken = {*BY_NAME, *(label for pipeline in pipelines.values() for label in pipeline.labels)}
    return [
        OwnModel(model_name_for(name), [name], catalog, FEATURES)
        for name, scans in site.labels.scan_counts().items()
        if scans >= MIN_PATIENTS and name not in taken and model_name_for(name) not in {*pipelines, *_RESERVED}
    ]


def pipeline_to_train(site: Site, name: str, structures: Sequence[str] = ()) -> Pipeline:
    """Return the model of this name. If there is none, define it: of `structures`, or of the structure of that name."""
    model, pipelines = model_name_for(name), pipelines_of(site)
    if model in pipelines and not structures:
        return trained_pipeline(model, site)
    labelled = site.labels.scan_counts()
    by_model_name = {model_name_for(one): one for one in labelled}
    chosen = list(dict.fromkeys(map(site.labels.known_as, structures or [by_model_name.get(model, name)])))
    if missing := [one for one in chosen if one not in labelled]:
        raise NotFound(
            f"There is no model {name[:60]!r}, and no label of {missing[0][:60]!r} to make one from. The models are "
            f"{', '.join(pipelines)}; there are labels of {', '.join(list(labelled)[:30]) or 'nothing yet'}."
        )
    if not structures and (model := model_name_for(chosen[0])) in pipelines:  # the name was an alias
        return trained_pipeline(model, site)
    if model in (*PIPELINES, *_RESERVED):
        raise Refusal(f"The name {name[:60]!r} is not free for a model; choose another, and give --structure.")
    if model in pipelines and set(pipelines[model].labels) == set(chosen):
        return pipelines[model]
    if Versions(site).all(model):
        raise Refusal(f"{model} already draws {', '.join(pipelines[model].labels)}; give the new model another name.")
    site.definitions.put_model(model, in_drawing_order(chosen))
    return pipeline_named(model, site)


def click_model_for(structure: str) -> Pipeline | None:
    return next((one for one in PIPELINES.values() if one.kind == "deepgrow" and structure in one.labels), None)


def regime_of(pipeline: Pipeline) -> Regime:
    return _REGIMES.get(pipeline.learner.name, Regime())


def suppliers_of(structure: str, user: Pipeline) -> list[Pipeline]:
    """The models to ask for a structure, in turn."""
    default = next(pipeline for pipeline in PIPELINES.values() if structure in pipeline.labels)
    return [PIPELINES[user.suppliers[structure]], default] if structure in user.suppliers else [default]
