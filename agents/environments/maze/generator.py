"""Seeded mazes with an exact shortest path and number of loops.

A stored definition holds only the seed and the sizes, so nothing here may ever change which maze
they produce: neither the order of the draws nor the search budget. A new method is a new kind.
"""

from collections import deque
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from agents.environments.limits import MAX_CELLS, check_size
from agents.environments.maze.grid_world import MOVES, GridWorld
from agents.environments.maze.layout import FLOOR, GOAL, START, WALL
from agents.errors import FieldError, SpecError
from agents.validation import MAX_EXACT_INTEGER

# The search fails after visiting BUDGET_CELLS cells or BUDGET_GRIDS grids, whichever is more.
BUDGET_CELLS = 1_000_000
BUDGET_GRIDS = 40
INFINITE_DISTANCE = 10**9

SideLength = Annotated[int, Field(ge=3, le=1001)]
PathLength = Annotated[int, Field(ge=1, le=MAX_CELLS)]


class GeneratedMaze(GridWorld):
    """A maze of one-cell corridors, drawn from a seed."""

    kind: Literal["generated_maze"] = "generated_maze"
    seed: Annotated[int, Field(ge=0, lt=MAX_EXACT_INTEGER)] = 0
    """Which maze of the family."""
    width: SideLength = 11
    """Columns, the outer walls included; an odd number."""
    height: SideLength = 9
    """Rows, the outer walls included; an odd number."""
    loops: Annotated[int, Field(ge=0, le=MAX_CELLS)] = 0
    """Independent cycles in the corridors. With 0 there is one way between any two cells."""
    path_length: PathLength | None = None
    """The steps of the shortest path to the goal. With null, start and goal lie far apart."""
    starts: Annotated[int, Field(ge=1, le=1000)] = 1
    """How many start cells there are."""
    min_path_length: PathLength | None = None
    """Lets starts after the first be this near the goal. With null all are equally far."""

    @model_validator(mode="after")
    def _check_feasible(self) -> Self:
        for side in ("width", "height"):
            if getattr(self, side) % 2 == 0:
                message = "should be odd, since walls and corridors alternate"
                raise SpecError(FieldError(side, message, getattr(self, side), "an odd integer"))
        check_size(self.width * self.height, MAX_CELLS, "cells", "width")
        node_columns, node_rows = self.width // 2, self.height // 2
        floor_count = 2 * node_columns * node_rows - 1
        if floor_count == 1:
            raise SpecError(FieldError("width", "3 × 3 is too small for a start and a goal", 3))
        for field, maximum in {
            "loops": (node_columns - 1) * (node_rows - 1),
            "path_length": floor_count - 1,
            "min_path_length": self.path_length or floor_count - 1,
            "starts": floor_count + self.loops - 1,
        }.items():
            if (requested := getattr(self, field) or 0) > maximum:
                message = f"is impossible with this size and path length: the maximum is {maximum}"
                raise SpecError(FieldError(field, message, requested, f"at most {maximum}"))
        return self

    def rows(self) -> list[str]:
        if cells := _MazeGenerator(self).generate_cells():
            return [
                "".join(cells[index : index + self.width])
                for index in range(0, len(cells), self.width)
            ]
        message = (
            f"found no {self.width} × {self.height} maze with this path length, {self.loops} loops "
            f"and {self.starts} starts; it may be impossible. Try a larger maze or a shorter path"
        )
        raise SpecError(FieldError("path_length", message, self.path_length))


class _SplitMix64:
    """Uses only integer arithmetic, so draws are equal on every platform and version."""

    def __init__(self, seed: int) -> None:
        self.state = seed

    def draw_below(self, bound: int) -> int:
        z = self.state = (self.state + 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        return (z ^ z >> 31) * bound >> 64

    def pop_random[T](self, items: list[T]) -> T:
        """Remove and return a uniformly drawn element of `items`."""
        index = self.draw_below(len(items))
        items[index], items[-1] = items[-1], items[index]
        return items.pop()


class _MazeGenerator:
    """Nodes are the cells at odd rows and columns, edges the cells between. Indices are flat.

    A spanning tree connects the nodes, and each further edge that is opened adds exactly one loop.
    """

    def __init__(self, maze: GeneratedMaze) -> None:
        self.maze = maze
        self.random = _SplitMix64(maze.seed)
        width, height = maze.width, maze.height
        self.neighbor_offsets = [dy * width + dx for dy, dx in MOVES.values()][: maze.moves]
        interior = [(y, x) for y in range(1, height - 1) for x in range(1, width - 1)]
        self.nodes = [y * width + x for y, x in interior if y % 2 and x % 2]
        self.edges = [y * width + x for y, x in interior if (y + x) % 2]
        self.cells = [WALL] * (width * height)
        self.budget = max(BUDGET_CELLS, BUDGET_GRIDS * len(self.cells))
        self.visited_count = 0

    def generate_cells(self) -> list[str] | None:
        loops, attempt = self.maze.loops, 0
        while self.visited_count < self.budget:
            # Loops opened first rarely leave a long path; opened last, rarely all fit around it.
            early_loops = (loops, 0, self.random.draw_below(loops + 1))[attempt % 3]
            attempt += 1
            if self._try_generate(early_loops):
                return self.cells
        return None

    def _try_generate(self, early_loops: int) -> bool:
        self._carve_tree()
        closed_edges = [edge for edge in self.edges if self.cells[edge] == WALL]
        for _ in range(early_loops):
            self.cells[self.random.pop_random(closed_edges)] = FLOOR
        goal = self._choose_goal()
        distance = self._compute_distances(goal)
        starts = self._choose_starts(distance)
        remaining_loops = self.maze.loops - early_loops
        while (
            starts and 0 < remaining_loops <= len(closed_edges) and self.visited_count < self.budget
        ):
            remaining_loops -= self._open_unless_shortcut(
                self.random.pop_random(closed_edges), distance, starts
            )
        if remaining_loops or not starts:
            return False
        self.cells[goal] = GOAL
        for start in starts:
            self.cells[start] = START
        return True

    def _carve_tree(self) -> None:
        """Depth first. As the budget is spent it prefers nodes with few exits, for longer paths."""
        self.cells = [WALL] * len(self.cells)
        self.visited_count += 2 * len(self.cells)
        unvisited = set(self.nodes)
        strides = [2 * step for step in self.neighbor_offsets[:4]]

        def list_unvisited_neighbors(node: int) -> list[int]:
            return [node + stride for stride in strides if node + stride in unvisited]

        stack = [self.nodes[self.random.draw_below(len(self.nodes))]]
        while stack:
            node = stack[-1]
            unvisited.discard(node)
            self.cells[node] = FLOOR
            if not (choices := list_unvisited_neighbors(node)):
                stack.pop()
                continue
            if self.random.draw_below(self.budget) < 2 * self.visited_count - self.budget // 5:
                exits = {choice: len(list_unvisited_neighbors(choice)) for choice in choices}
                choices = [choice for choice in choices if exits[choice] == min(exits.values())]
            stack.append(self.random.pop_random(choices))
            self.cells[(node + stack[-1]) // 2] = FLOOR

    def _choose_goal(self) -> int:
        """Draw a cell that is far enough from either end of the maze's longest path."""
        floor = [cell for cell, symbol in enumerate(self.cells) if symbol == FLOOR]
        end = max(floor, key=self._compute_distances(floor[0]).__getitem__)
        from_end = self._compute_distances(end)
        other_end = max(floor, key=from_end.__getitem__)
        from_other = self._compute_distances(other_end)
        min_distance = min(self.maze.path_length or INFINITE_DISTANCE, from_end[other_end])
        return self.random.pop_random(
            [cell for cell in floor if max(from_end[cell], from_other[cell]) >= min_distance]
        )

    def _choose_starts(self, distance: list[int]) -> set[int]:
        """Return an empty set if too few cells have the required `distance`."""
        longest = self.maze.path_length or max(
            steps for steps in distance if steps < INFINITE_DISTANCE
        )
        shortest = self.maze.min_path_length or longest
        candidates = [cell for cell, steps in enumerate(distance) if shortest <= steps <= longest]
        farthest = [cell for cell in candidates if distance[cell] == longest]
        if not farthest or len(candidates) < self.maze.starts:
            return set()
        first = self.random.pop_random(farthest)
        candidates.remove(first)
        return {first, *(self.random.pop_random(candidates) for _ in range(self.maze.starts - 1))}

    def _compute_distances(self, source: int) -> list[int]:
        distance = [INFINITE_DISTANCE] * len(self.cells)
        self._relax_distances(distance, source, 0)
        return distance

    def _open_unless_shortcut(self, edge: int, distance: list[int], starts: set[int]) -> bool:
        nearest = min(distance[edge + step] for step in self.neighbor_offsets)
        previous_distances = self._relax_distances(distance, edge, nearest + 1)
        if starts.isdisjoint(previous_distances):
            self.cells[edge] = FLOOR
            return True
        for cell, steps in previous_distances.items():
            distance[cell] = steps
        return False

    def _relax_distances(self, distance: list[int], source: int, steps: int) -> dict[int, int]:
        """Propagate the distance `steps` from `source`. Return the replaced values by cell."""
        previous_distances = {source: distance[source]}
        distance[source] = steps
        queue, cells = deque([source]), self.cells
        while queue:
            cell = queue.popleft()
            steps = distance[cell] + 1
            for step in self.neighbor_offsets:
                if cells[neighbor := cell + step] != WALL and steps < distance[neighbor]:
                    previous_distances[neighbor], distance[neighbor] = distance[neighbor], steps
                    queue.append(neighbor)
        self.visited_count += len(previous_distances)
        return previous_distances
