"""The probabilities of observations, and random ones, from a cell's solution."""

import math

from ddmx.responses import NO_RESPONSE
from ddmx.solvers.compiled.decorators import inline, routine
from ddmx.solvers.compiled.exp_log import exp, log
from ddmx.solvers.compiled.vectors import Vec, maximum, minimum, splat
from ddmx.solvers.contract import P_OUTLIER, ST0, T0, Observations
from ddmx.solvers.general.density import integrals
from ddmx.solvers.general.density.curve import Curve, log_density, polynomial
from ddmx.solvers.general.density.integrals import FOREVER, find_piece, integrate
from ddmx.solvers.general.memory import ORIGIN, PIECE, START
from ddmx.solvers.general.rows import Rows, base, bracket
from ddmx.solvers.general.solution import Solution

_UNDERFLOW = 1e-200  # a judgement, with room above the smallest double
_NO_SPREAD = 1e-9  # seconds below which st0 counts as 0; a judgement


@routine
def _any_event(curve: Curve, low: Vec, high: Vec, spread: Vec, guess: int) -> Vec:
    """Return the density or probability of decision time plus a centred uniform ``spread`` wide."""
    if not base(spread) > _NO_SPREAD:
        if base(high) > base(low):
            return integrate(curve, low, high, guess)[0]
        return exp(log_density(curve, guess, low)) if base(low) > 0 else splat(0.0)
    half = 0.5 * spread
    if base(high) == base(low):
        return integrate(curve, low - half, low + half, guess)[0] / spread
    # The weight on the density is a trapezoid: it rises, stays level and falls.
    rise, fall = minimum(low + half, high - half), maximum(low + half, high - half)
    height = minimum(high - low, spread)
    result = integrate(curve, low - half, rise, guess)[1]
    result += height * integrate(curve, rise, fall, guess)[0]
    mass, moment = integrate(curve, fall, high + half, guess)
    return (result + maximum(height * mass - moment, 0.0)) / spread


@inline
def _probability(curve: Curve, low: Vec, high: Vec, spread: Vec, index: int, width: float) -> Vec:
    """Return the density or probability. ``index`` is the piece that holds the middle."""
    piece = curve.rows + index * PIECE
    if 0 < index < curve.last and base(spread) <= _NO_SPREAD and base(piece[ORIGIN]) == 0:
        middle = 0.5 * (low + high)
        value, slope, bend = polynomial(piece, middle)
        if width == 0:
            return exp(value)
        smooth = index + 1 == curve.last or base(piece[PIECE + ORIGIN]) == 0
        if smooth and width * (abs(base(slope)) + 3) < 0.2 * base(middle):
            ratio = width / middle
            curvature = slope * slope - slope + bend
            return exp(value) * width * (1.0 + ratio * ratio * curvature / 24.0)
    return _any_event(curve, low, high, spread, index)


@routine
def _survival(solution: Solution, low: Vec, spread: Vec) -> Vec:
    """Return the probability of no response by ``low``."""
    result = solution.left
    end = splat(solution.reach) - (0.5 * spread if solution.reach < FOREVER else splat(0.0))
    for side in range(2):
        curve = solution.curves[side]
        cut = minimum(low + 0.5 * spread, end)
        if base(spread) > _NO_SPREAD:
            result += integrate(curve, low - 0.5 * spread, cut, 0)[1] / spread
        result += integrate(curve, cut, splat(solution.reach), 0)[0]
    return result if base(low + 0.5 * spread) > 0 else splat(1.0)


@routine
def _log_tiny(curve: Curve, low: Vec, high: Vec, spread: Vec) -> Vec:
    """Return the log of a probability too small for a double, from its likeliest moment."""
    begin, end = low - 0.5 * spread, high + 0.5 * spread
    if base(end) <= 0:
        return splat(-math.inf)
    late = base(begin) >= base(curve.rows[curve.last * PIECE + START])
    t = begin if late else minimum(end, curve.rows[curve.last * PIECE + START])
    index = find_piece(curve, base(t), 0)
    value = log_density(curve, index, t)
    if base(end) == base(begin):
        return value
    scale = 1e-3 * t / maximum(abs(log_density(curve, index, 1.001 * t) - value), 1e-6)
    if base(spread) <= _NO_SPREAD:
        return value + log(minimum(scale, high - low))
    share = minimum(scale, high - low) if base(high) > base(low) else splat(1.0)
    return value + log(share * minimum(scale / spread, 1.0))


@routine
def log_likelihood(
    solution: Solution, timing: Rows, seen: Observations, begin: int, end: int, weighted: bool
) -> Vec:
    """Return the log-likelihood of a run of observations, or NaN if one is out of reach."""
    lapse_rate, t0, spread = timing[P_OUTLIER], timing[T0], timing[ST0]
    total, product, lower_guess, upper_guess = splat(0.0), splat(1.0), 0, 0
    for i in range(begin, end):
        first, final = max(seen.low[i], -1e3), min(seen.high[i], 2 * FOREVER)
        low, high, response = first - t0, final - t0, seen.response[i]
        latest = base((low if response == NO_RESPONSE else high) + 0.5 * spread)
        if latest > solution.reach and solution.reach < FOREVER:
            return splat(math.nan)
        curve = solution.curves[1] if response > 0 else solution.curves[0]
        if response == NO_RESPONSE:
            p = _survival(solution, low, spread)
        else:
            guess = upper_guess if response > 0 else lower_guess
            guess = find_piece(curve, 0.5 * base(low + high), guess)
            lower_guess = lower_guess if response > 0 else guess
            upper_guess = guess if response > 0 else upper_guess
            p = _probability(curve, low, high, spread, guess, final - first)
        p = (1.0 - lapse_rate) * p + lapse_rate * seen.lapse[i]
        weight = seen.weight[i] if weighted else 1.0
        if weight == 1 and base(p) > 1e-80:
            product *= p
            if not 1e-200 < base(product) < 1e200:
                total, product = total + log(product), splat(1.0)
        elif weight != 0:
            usual = base(p) > _UNDERFLOW
            total += weight * (log(p) if usual else _log_tiny(curve, low, high, spread))
    return total + log(product)


@routine
def _invert(curve: Curve, index: int, target: float, whole: float) -> float:
    """Find the time by which a piece has gathered ``target``: Newton's method, bracketed."""
    start = curve.rows[index * PIECE + START]
    low, high = base(start), base(integrals.piece_end(curve, index))
    t = low + (high - low) * target / whole if index < curve.last else low
    for _ in range(100):
        excess = base(integrate(curve, start, splat(t), index)[0]) - target
        low, high = (t, high) if excess < 0 else (low, t)
        step = excess / max(math.exp(base(log_density(curve, index, splat(t)))), 1e-300)
        if not low <= t - step <= high:
            t = min(0.5 * (low + high), 2 * t)
        else:
            t -= step
            if abs(excess) < 1e-4 * whole:
                break
    return t


@routine
def accumulate(solution: Solution, running: Rows) -> int:
    """Write the running probability over the pieces of both curves, and return their number."""
    count = 0
    running[0] = 0.0
    for side in range(2):
        curve = solution.curves[side]
        for index in range(curve.last + 1):
            running[count + 1] = running[count] + base(integrals.whole_piece(curve, index)[0])
            count += 1
    return count


@routine
def quantile(solution: Solution, running: Rows, count: int, share: float) -> tuple[float, float]:
    """Turn a uniform number into a decision time and a response."""
    target = share * running[count]
    low = bracket(running, count, target)
    upper = low > solution.curves[0].last
    curve = solution.curves[1] if upper else solution.curves[0]
    index = low - solution.curves[0].last - 1 if upper else low
    t = _invert(curve, index, target - running[low], running[low + 1] - running[low])
    return t, 1.0 if upper else 0.0
