"""Size limits of environments. Each is checked before the memory is allocated."""

from agents.errors import FieldError, SpecError

MAX_CELLS = 100_000  # Of a maze's grid, walls included.
MAX_STATES = 100_000
MAX_ACTIONS = 1_000
MAX_OBSERVATIONS = 100_000
MAX_OUTCOMES = 1_000_000  # Also bounds states × actions, and observation probabilities.
MAX_TABLE_ROWS = 100_000
MAX_TEXT_LENGTH = 32_000_000  # Characters of a file.
MAX_STATEMENTS = 2_000_000  # T, O and R statements of a .POMDP file.
MAX_HORIZON = 1_000_000_000
MAX_NAME_LENGTH = 100
MAX_REWARD = 1e12
MAX_HISTORY_STATES = 250_000  # Also bounds the number of distinct histories.
MAX_HISTORY_TEXT_LENGTH = 20_000_000  # Characters in the labels of all histories.

# A sum of probabilities may always miss 1 by this much. Short literals get a larger tolerance.
SUM_TOLERANCE = 1e-5 + 1e-12


def check_size(count: int, limit: int, unit: str, field: str = "") -> None:
    if count > limit:
        message = f"too large: {count:,} {unit}, and the limit is {limit:,}"
        raise SpecError(FieldError(field, message, None, f"at most {limit:,} {unit}"))
