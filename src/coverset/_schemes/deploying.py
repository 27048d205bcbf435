"""Find a table's structure, and fit a scheme for each case of rows that it gives rise to."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import NamedTuple

import numpy as np

from coverset._core.arrays import Ints
from coverset._core.errors import InputError, listed, warn
from coverset._guarantees.cases import LATER, LIKE, NEW_ENTITY
from coverset._models.adapters.bound import unbound
from coverset._models.effort import Progress
from coverset._models.training import unused_columns
from coverset._schemes.blending import Blend
from coverset._schemes.cases import (
    Case,
    Check,
    check_later_rows,
    for_later_rows,
    for_new_entities,
    mean_sizes,
)
from coverset._schemes.classification import Classification
from coverset._schemes.deployment import Deployment
from coverset._schemes.oversampling import real_rows
from coverset._schemes.problems import Problem
from coverset._schemes.scheme import Scheme, require_enough
from coverset._schemes.settings import Rows, Settings, each
from coverset._schemes.split import Split, fit_and_check, numbered_as
from coverset._tables.columns import Columns
from coverset._tables.rows import column_count
from coverset._tables.structure.clock import possible_serials
from coverset._tables.structure.entities import FEWEST_ROWS_KNOWN
from coverset._tables.structure.found import Finding, find_structure, is_auto
from coverset._tables.structure.profile import Profile
from coverset._tables.structure.survey import Survey

_FEWEST_LATEST = 200  # rows of a trained model's that calibrate it for later ones


class Deployed(NamedTuple):
    """The scheme for like rows, all that stands beside it, and any check of each case."""

    like: Scheme
    deployment: Deployment
    checks: dict[str, Check]


def deploy(
    kind: type[Scheme], problem: Problem, rows: Rows, settings: Settings, alpha: float | None = None
) -> Deployed:
    """Train and calibrate for each case. With `alpha`, check each at that level too.

    Where `rows` has entities, which the table does not name, every new row is of a new entity.
    """
    require_enough(rows)
    return _on_real_rows(partial(_fitted, kind, alpha), problem, rows, settings)


def deploy_trained(problem: Problem, rows: Rows, settings: Settings) -> Deployed:
    """Calibrate a trained model for each case, as far as that can be done without training it."""
    return _on_real_rows(_adopted, problem, rows, settings)


def recalibrate(
    like: Split, earlier: Deployment, problem: Problem, rows: Rows, settings: Settings
) -> Deployed:
    """Fresh rows in place of those that calibrated `like`. The other cases keep their own."""
    if earlier.is_keyless and rows.entities is None:
        raise InputError("groups", "was given to `fit`, so `calibrate` needs it too.")
    return _on_real_rows(
        partial(_recalibrated, like, earlier), problem, rows, settings, is_first=False
    )


def _on_real_rows(
    work: Callable[[Problem, Survey, Rows, Settings], Deployed],
    problem: Problem,
    rows: Rows,
    settings: Settings,
    *,
    is_first: bool = True,
) -> Deployed:
    """What `work` makes of the rows, less any that were made up. All keep the caller's numbers.

    The structure and the held-out rows speak of the first table alone.
    """
    survey = _survey(rows, settings)
    if (real := real_rows(problem, survey, rows, settings)) is None:
        return work(problem, survey, rows, settings)
    with numbered_as(real.places):
        like, deployment, checks = work(problem, _survey(real.rows, settings), real.rows, settings)
    if is_first:
        deployment.structure._remarks.append(real.remark)
        if isinstance(like, Split) and like.held_out is not None:
            like = replace(like, held_out=real.places[like.held_out])
    return Deployed(like, deployment, checks)


def _survey(rows: Rows, settings: Settings) -> Survey:
    survey, arguments = Survey.of(rows.X), settings.call.columns
    if arguments:  # they are the last columns, and neither keys nor row numbers
        del survey.columns[(column_count(rows.X) or 0) - len(arguments) :]
    return survey


def _fitted(
    kind: type[Scheme],
    alpha: float | None,
    problem: Problem,
    survey: Survey,
    rows: Rows,
    settings: Settings,
) -> Deployed:
    found, deployment, rows, settings = _surveyed(survey, rows, settings)
    structure, checks = deployment.structure, dict[str, Check]()
    unused = found.numberings if settings.estimator is None else found.telling
    unused = [] if settings.is_in_order else unused  # there the number is the time
    structure.row_numbers = [Columns(rows.X).names[place] for place in unused]
    settings = replace(settings, blanked=unused)
    keyless = replace(settings, blanked=unused + found.labels)
    if settings.is_out_of_bag or not isinstance(settings.cv, Integral | str | None):
        if structure.copies:
            warn(
                f"{structure.copies:,} rows are copies, which this `cv` may part from their "
                "originals. Fresh rows are then covered less. Give a number of folds."
            )
        rows, structure.copies = rows._replace(copies=None), 0

    like: Scheme
    basis = settings if rows.entities is None else keyless
    if rows.entities is not None and kind is Split:
        only = for_new_entities(problem, rows._replace(times=None), _plain(keyless))
        like, checks = only.scheme, {} if alpha is None else {NEW_ENTITY: only.check(alpha)}
    elif alpha is None:
        like = kind.fit(problem, rows, basis)
    else:
        like, answers, sized, targets = fit_and_check(kind, problem, rows, basis, alpha)
        check = Check.of((result, targets) for result in each(answers))
        check = check._replace(sizes=mean_sizes(each(sized)))
        checks[LIKE if rows.entities is None else NEW_ENTITY] = check

    unread = _forget_unused(like, deployment, rows, settings)
    cases: dict[str, Case | None] = {}
    if found.entities is not None and rows.entities is None:
        own = rows._replace(entities=found.entities, times=None, copies=None)
        cases[NEW_ENTITY] = _tried(
            for_new_entities, problem, own, _plain(keyless, NEW_ENTITY), settings
        )
        if alpha is not None and (case := cases[NEW_ENTITY]):
            checks[NEW_ENTITY] = case.check(alpha)
    if found.times is not None and settings.decay is None:
        own = rows._replace(times=found.times, entities=None, copies=None)
        forward = replace(_plain(basis, LATER), unused=unread)
        cases[LATER] = _tried(for_later_rows, problem, own, forward, None)
        if (
            (case := cases[LATER])
            and rows.entities is None
            and not isinstance(problem, Classification)
        ):
            deployment.blend = Blend.learn(like, case, own)
        if alpha is not None and (later := check_later_rows(problem, own, forward, alpha)):
            checks[LATER] = later
    for name, case in cases.items():  # only the scheme for like rows needs to know its rows
        deployment.cases[name] = case and replace(case.scheme, trained_on=None, held_out=None)
    return Deployed(like, deployment, checks)


def _adopted(problem: Problem, survey: Survey, rows: Rows, settings: Settings) -> Deployed:
    found, deployment, rows, settings = _surveyed(survey, rows, settings)
    structure, plain = deployment.structure, _plain(settings)
    structure.row_numbers = []
    like = Split.adopt(problem, rows, settings, warns=True)
    unread = _forget_unused(like, deployment, rows, settings)
    if telling := [Columns(rows.X).names[k] for k in found.telling if k not in unread]:
        warn(
            f"The target runs along the row numbers in {telling[0]!r}. If the model reads them, "
            "new rows will be covered less than these. Train it without that column."
        )
    if found.entities is not None and rows.entities is None:
        own = rows._replace(entities=found.entities, times=None, copies=None)
        deployment.cases[NEW_ENTITY] = Split.adopt(problem, own, plain)
    if found.times is not None and settings.decay is None:
        count = max(len(rows.y) // 2, _FEWEST_LATEST)
        latest = np.flatnonzero(found.times >= np.sort(found.times)[-count:][0])
        own = rows._replace(times=found.times, entities=None).take(latest)
        deployment.cases[LATER] = Split.adopt(problem, own, replace(plain, ordered=True))
        structure._remarks.append(
            "A trained model cannot be backtested, so the latest rows calibrate it for later ones."
        )
    return Deployed(like, deployment, {})


def _recalibrated(
    like: Split,
    earlier: Deployment,
    problem: Problem,
    survey: Survey,
    rows: Rows,
    settings: Settings,
) -> Deployed:
    clock = earlier.structure._clock
    found = find_structure(survey, rows.y, None, None if settings.entity is None else "auto")
    times = None if clock is None else clock.filled(clock.read(rows.X))
    rows = rows._replace(times=times if settings.is_in_order else None, copies=found.copies)
    found = found._replace(structure=earlier.structure, times=times, entities=None)
    deployment = _deployment(survey, found, rows, settings)
    deployment.cases, deployment.blend = earlier.cases, earlier.blend
    _forget_unused(like, deployment, rows, settings)
    return Deployed(replace(like, problem=problem).calibrated(rows, settings), deployment, {})


def _surveyed(
    survey: Survey, rows: Rows, settings: Settings
) -> tuple[Finding, Deployment, Rows, Settings]:
    """What the table holds, and the rows and settings of its scheme for like rows."""
    if rows.entities is not None and not (settings.entity is None or is_auto(settings.entity)):
        raise InputError("groups", "gives each row's entity, and so does `entity`. Use one.")
    found = find_structure(survey, rows.y, settings.time, settings.entity)
    structure, clock = found.structure, found.structure._clock
    if clock is None and is_auto(settings.time) and (serials := possible_serials(survey)):
        warn(
            f"The numbers in {listed(serials)} could be a spreadsheet's dates, in which 45322 is "
            "31 January 2024. If so, name the column as `time=`, or later rows may be covered "
            "less than is promised. If not, give `time=None`."
        )
    rows = rows._replace(times=found.times if settings.is_in_order else None, copies=found.copies)
    if found.entities is not None:
        rows = rows._replace(arguments=rows.arguments.grouped(settings.estimator, found.entities))
    deployment = _deployment(survey, found, rows, settings)
    if rows.entities is not None:
        if settings.decay is not None or (settings.ordered and clock is None):
            raise InputError(
                "groups",
                "cannot be held out in the order of the rows. Name a `time`, without `decay`.",
            )
        structure._key, structure.copies = None, 0
        structure._remarks.append(
            "Every new row is taken to be of a new entity, as no column names it."
        )
        if found.entities is None or not _lies_within(found.entities, rows.entities):
            found = found._replace(labels=[])  # new rows may share that key, so it can be learnt
    if clock is not None and settings.decay is not None:
        structure._remarks.append("The time sets the order for `decay`, in place of backtests.")
    return found, deployment, rows, replace(settings, clock=clock)


def _forget_unused(
    like: Scheme, deployment: Deployment, rows: Rows, settings: Settings
) -> list[int]:
    """The columns that the trained model drops. They keep no profile, and so mark no row."""
    unused = unused_columns(like.estimator, rows.X)
    if unused and (profile := deployment.profile) is not None:
        kept = [column for column in profile.columns if column.place not in unused]
        deployment.profile = replace(profile, columns=kept) if kept else None
    return unused


def _lies_within(inner: Ints, outer: Ints) -> bool:
    return bool(np.unique([inner, outer], axis=1).shape[1] == inner.max() + 1)


def _deployment(survey: Survey, found: Finding, rows: Rows, settings: Settings) -> Deployment:
    """The structure and the profile of some rows, with no case yet."""
    counted = np.full(len(rows.y), rows.copies is None)  # those that like rows are to be like
    if rows.copies is not None:
        counted[np.unique(rows.copies, return_index=True)[1]] = True
    if found.entities is not None:
        counted &= np.bincount(found.entities)[found.entities] >= FEWEST_ROWS_KNOWN
    clock, key = found.structure._clock, found.structure._key
    skipped, timed = found.numberings + (key.places if key else []), clock.places if clock else []
    # Groups, weights and the like are there so that new rows may come in another mix.
    mixes = (settings.group_by, settings.weight_by, settings.condition_on, settings.X_target)
    is_plain = all(one is None for one in (*mixes, rows.entities))
    is_plain = is_plain and not (settings.per_class or settings.is_in_order)
    return Deployment(
        found.structure,
        {},
        Profile.learn(survey, skipped, counted, found.times, timed),
        is_plain,
        rows.entities is not None,
    )


def _plain(settings: Settings, case: str | None = None) -> Settings:
    """The settings of one split, with no order of rows. Progress names the `case`."""
    report = settings.workers.progress
    progress: Progress | None = report
    if report and case:

        def progress(done: int, total: int, what: str) -> object:
            return report(done, total, f"{what}, for {case} rows")

    workers = settings.workers._replace(progress=progress)
    return replace(settings, cv=None, minmax=False, ordered=False, decay=None, workers=workers)


def _tried(
    fit: Callable[[Problem, Rows, Settings], Case],
    problem: Problem,
    rows: Rows,
    settings: Settings,
    keyed: Settings | None,
) -> Case | None:
    """A user's model may fail on rows that it has never had to take. It then gets its key back."""
    try:
        return fit(problem, rows, settings)
    except Exception as error:
        if settings.estimator is None:
            raise
        if keyed is not None and keyed.blanked != settings.blanked:
            return _tried(fit, problem, rows, replace(settings, blanked=keyed.blanked), None)
        what = "new entities" if rows.times is None else "later rows"
        name = type(unbound(settings.estimator)).__name__
        warn(
            f"{name} could not be tested on {what}, so no calibration speaks for those. "
            f"It raised {type(error).__name__}: {error}"
        )
        return None
