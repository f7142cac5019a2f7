"""Draws a program from a seed, as the C source of its main file."""

import random

from catalog import ACTIONS, HOLDS, WAITS, Step

LANE_MS = 7500
# A signal must come after its call has begun, however busy the machine is.
SHORTEST_WAIT_MS = 600
DEEPEST_HOLD = 6


class Lane:
    """A row of steps for one thread. The steps within each hold are a function of their own."""

    def __init__(self, chance: random.Random, name: str, alone: bool, omitted: list[str]) -> None:
        self.chance = chance
        self.name = name
        self.alone = alone
        self.omitted = omitted
        self.functions: list[str] = []

    def define(self, waits: list[int], depth: int) -> str:
        """Adds a function that blocks once for each of these durations, and returns its name."""
        statements = self.draw_statements(waits, depth)
        name = f"{self.name}_{len(self.functions)}"
        body = "".join(f"    {statement}\n" for statement in statements)
        self.functions.append(f"static void {name}(void) {{\n{body}}}\n")
        return name

    def draw_statements(self, waits: list[int], depth: int) -> list[str]:
        statements = []
        while waits:
            if self.chance.randrange(DEEPEST_HOLD) >= depth:
                count = self.chance.randint(1, len(waits))
                meanwhile = self.define(waits[:count], depth + 1)
                statements.append(self.draw_call(HOLDS, [meanwhile], instead=f"{meanwhile}();"))
            else:
                count = 1
                statements.append(self.draw_call(WAITS, [str(waits[0])], instead=f"rest({waits[0]});"))
                statements.append(self.draw_call(ACTIONS, [], instead=";"))
            waits = waits[count:]
        return statements

    def draw_call(self, steps: tuple[Step, ...], last_arguments: list[str], instead: str) -> str:
        allowed = [step for step in steps if self.alone or not step.needs_own_process]
        [step] = self.chance.choices(allowed, [step.weight for step in allowed])
        arguments = [str(self.chance.choice(choices)) for choices in step.arguments]
        # An omitted step is drawn all the same, so that the rest of the program does not change.
        if any(word in self.omitted for word in [step.function, *arguments]):
            return instead
        return f"STEP({step.function}({', '.join(arguments + last_arguments)}));"


def draw_waits(chance: random.Random) -> list[int]:
    """Splits a lane's time. Some waits span several checkpoints, and so never end if each starts them anew."""
    waits = []
    left = LANE_MS
    while left >= SHORTEST_WAIT_MS:
        is_long = chance.random() < 0.2
        wanted = chance.randint(3100, 5000) if is_long else chance.randint(SHORTEST_WAIT_MS, 1800)
        waits.append(min(wanted, left))
        left -= waits[-1]
    chance.shuffle(waits)
    return waits


def draw_program(seed: int, omitted: list[str]) -> str:
    chance = random.Random(seed)
    # The first process has one lane. Its children end at any time, and a SIGCHLD that comes while one
    # thread briefly blocks it would interrupt another thread's call.
    lanes_in_process = [1, chance.randint(2, 3)]
    if chance.random() < 0.5:
        lanes_in_process.append(chance.randint(1, 2))

    functions: list[str] = []
    rows: list[str] = []
    for process, lane_count in enumerate(lanes_in_process):
        for _ in range(lane_count):
            lane = Lane(chance, f"lane{len(rows)}", lane_count == 1, omitted)
            entry = lane.define(draw_waits(chance), depth=0)
            functions += lane.functions
            rows.append(f"    {{{process}, {chance.getrandbits(31)}, {entry}}},\n")

    table = f"static const struct lane lanes[] = {{\n{''.join(rows)}}};\n"
    main = f"int main(void) {{\n    return run_lanes(lanes, {len(rows)});\n}}\n"
    return "\n".join(['#include "steps.h"\n', *functions, table, main])
