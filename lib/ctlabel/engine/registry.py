"""Every model: the built-in ones in the order that viewers list them, and then a site's own.

The first to produce a structure is its default.
"""

from collections.abc import Sequence

from ctlabel.catalog.names import model_name_for
from ctlabel.catalog.structures import BUILT_IN, BY_NAME, in_drawing_order
from ctlabel.errors import NotFound, Refusal
from ctlabel.grading.regime import CohortRegime
from ctlabel.learning.regimes import Regime
from ctlabel.learning.splits import MIN_PATIENTS
from ctlabel.learning.versions import Versions
from ctlabel.pipelines.common.combination import Combination
from ctlabel.pipelines.common.pipeline import NoLearner, Pipeline
from ctlabel.pipelines.coronary.pipeline import Coronary
from ctlabel.pipelines.heart.pipeline import Heart
from ctlabel.pipelines.liver.grading import LiverGrade
from ctlabel.pipelines.liver.pipeline import Liver
from ctlabel.pipelines.lung.pipeline import Lung
from ctlabel.pipelines.lymph_node.pipeline import LymphNode, LymphNodeBoxes
from ctlabel.pipelines.mediastinum.pipeline import Mediastinum, MediastinumLearner
from ctlabel.pipelines.nodule.pipeline import LungNodule, LungNoduleClick
from ctlabel.pipelines.outside.pipeline import OutsideModel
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
CHEST = Combination(
    "chest",
    [PIPELINES[name] for name in ("lung", "mediastinum", "lung_nodule", "lymph_node")],
    "Lungs, heart, aorta, trachea, oesophagus, nodules and nodes in one pass",
)
SAVED = "saved"
PROMPTER = Prompter()
SCRIBBLES = f"{PROMPTER.name}_scribbles"  # its name in Slicer's Scribbles panel
_RESERVED = (SAVED, CHEST.name, PROMPTER.name, SCRIBBLES, "all", "any", "")
_REGIMES = {LiverGrade.name: CohortRegime()}
FEATURES = MediastinumLearner.shipped  # what a site's own models start from


def own_pipelines(site: Site) -> dict[str, Pipeline]:
    """Return the models that a site has defined, trained yet or not."""
    catalog = site.definitions.structures()
    return {name: OwnModel(name, own, catalog, FEATURES) for name, own in site.definitions.models().items()}


def outside_pipelines(site: Site) -> dict[str, OutsideModel]:
    tools = site.definitions.tools()
    catalog = site.definitions.structures() if tools else BUILT_IN
    return {name: OutsideModel(name, tool, catalog) for name, tool in tools.items()}


def pipelines_of(site: Site | None) -> dict[str, Pipeline]:
    return {**PIPELINES, **own_pipelines(site), **outside_pipelines(site)} if site else PIPELINES


def is_reserved(name: str) -> bool:
    return name in (*PIPELINES, *_RESERVED)


def pipeline_named(name: str, site: Site | None = None) -> Pipeline:
    """Find a built-in model, or one of the site's. The site's may also be called by their structure's spelling."""
    if name in PIPELINES:
        return PIPELINES[name]
    if name == CHEST.name:
        return CHEST
    if "," in name and (names := [one.strip() for one in name.split(",") if one.strip()]):
        parts = [pipeline_named(one, site) for one in names]
        return Combination(",".join(part.name for part in parts), parts) if len(parts) > 1 else parts[0]
    if name == PROMPTER.name:
        raise Refusal(f"{name} follows a person's prompts; it cannot be trained, scored or run on a whole cohort.")
    pipelines = pipelines_of(site)
    if (own := model_name_for(name)) in pipelines.keys() - PIPELINES.keys():
        return pipelines[own]
    hint = "" if site else " A site's own models need --studies."
    raise NotFound(
        f"There is no model {name[:60]!r}; the models are {', '.join([*pipelines, CHEST.name, PROMPTER.name])}.{hint}"
    )


def trained_pipeline(name: str, site: Site | None = None) -> Pipeline:
    """Return the pipeline by which `name`'s weights are trained and scored."""
    learner = pipeline_named(name, site).learner
    if isinstance(learner, NoLearner):
        learner.refuse()
    return pipeline_named(learner.name, site)


def trained_pipelines(site: Site) -> list[Pipeline]:
    return [one for one in pipelines_of(site).values() if one.name == one.learner.name and one.is_trainable]


def untrained_pipelines(site: Site) -> list[Pipeline]:
    """Return a model for each structure that no model draws, and that has labels enough to try."""
    pipelines, catalog = pipelines_of(site), site.definitions.structures()
    taken = {*BY_NAME, *(label for one in pipelines.values() if one.is_trainable for label in one.labels)}
    return [
        OwnModel(model_name_for(name), [name], catalog, FEATURES)
        for name, scans in site.labels.scan_counts().items()
        if scans >= MIN_PATIENTS and name not in taken and model_name_for(name) not in {*pipelines, *_RESERVED}
    ]


def pipeline_to_train(site: Site, name: str, structures: Sequence[str] = (), taught: Sequence[str] = ()) -> Pipeline:
    """Return the model of this name. If there is none, define it: of `structures`, or of the structure of that name.

    `taught` are a teacher's structures. They need no labels, and a model that is named after none of them gets all.
    """
    model, pipelines = model_name_for(name), pipelines_of(site)
    if model in (*pipelines, CHEST.name) and not structures:
        return trained_pipeline(model, site)
    labelled = [*taught, *site.labels.scan_counts()]
    by_model_name = {model_name_for(one): one for one in labelled}
    if not structures and model not in by_model_name and site.labels.known_as(name) not in labelled:
        structures = taught
    chosen = list(dict.fromkeys(map(site.labels.known_as, structures or [by_model_name.get(model, name)])))
    if missing := [one for one in chosen if one not in labelled]:
        raise NotFound(
            f"There is no model {name[:60]!r}, and no label of {missing[0][:60]!r} to make one from. The models are "
            f"{', '.join(pipelines)}; there are labels of {', '.join(list(labelled)[:30]) or 'nothing yet'}."
        )
    if not structures and (model := model_name_for(chosen[0])) in pipelines:  # the name was an alias
        return trained_pipeline(model, site)
    if is_reserved(model) or model in site.definitions.tools():
        raise Refusal(f"The name {name[:60]!r} is not free for a model; choose another, and give --structure.")
    if model in pipelines and set(pipelines[model].labels) == set(chosen):
        return pipelines[model]
    if Versions(site).all(model):
        raise Refusal(f"{model} already draws {', '.join(pipelines[model].labels)}; give the new model another name.")
    site.definitions.put_model(model, in_drawing_order(chosen))
    return pipeline_named(model, site)


def click_model_for(structure: str) -> Pipeline | None:
    return next((one for one in PIPELINES.values() if one.kind == "deepgrow" and structure in one.labels), None)


def describer_of(structure: str) -> Pipeline | None:
    """Return the model that knows best what to report of a lesion."""
    return click_model_for(structure) or next((one for one in PIPELINES.values() if structure in one.labels), None)


def regime_of(pipeline: Pipeline) -> Regime:
    return _REGIMES.get(pipeline.learner.name, Regime())


def suppliers_of(structure: str, user: Pipeline, site: Site | None = None) -> list[Pipeline]:
    """Return the models to ask for a structure, in turn. A tool that the site made its default is the only one."""
    for tool in reversed(outside_pipelines(site).values()) if site else ():
        if structure in tool.tool.default_for:
            return [tool]
    default = next(pipeline for pipeline in PIPELINES.values() if structure in pipeline.labels)
    return [PIPELINES[user.suppliers[structure]], default] if structure in user.suppliers else [default]
