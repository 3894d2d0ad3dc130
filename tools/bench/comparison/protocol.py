"""What the driver and its workers say to each other: a line of tab-separated NAME=VALUE each way.

command   request                                  reply
info                                               version; qfuse-bench adds cases, cliffs, CPU
prepare   variant, threads, output (a .npy file    implementation, first_call; qfuse-bench adds
          to write); case for qfuse-bench;         multiply_adds, bytes, packed_ratio
          folder and tiny (operands) for a peer
time      variant, seconds                         seconds; a peer adds overhead
clear                                              (drops what was prepared)
variants  case (qfuse-bench only)                  variants; for a cliff also cliff and neighbour
export    case, seven_bit, bell, folder            the case's numbers; its tensors go to the folder
          (qfuse-bench only)

A request that fails is answered with `error` alone.
"""

from collections.abc import Mapping

#: The endings of variants whose weights are not uniform over the full range.
SEVEN_BIT = "_7bit"
BELL = "_bell"
WEIGHTS = {"": "full-range", SEVEN_BIT: "7-bit", BELL: "bell-shaped"}
#: The variant of a cliff that runs the shape which it is held against.
NEIGHBOUR = "neighbour"


def stem(variant: str) -> str:
    """The variant without the ending that names its weights."""
    return variant.removesuffix(SEVEN_BIT).removesuffix(BELL)


def encode(fields: Mapping[str, object]) -> str:
    blanks = str.maketrans("\t\n\r", "   ")
    return "\t".join(f"{name}={value}".translate(blanks) for name, value in fields.items()) + "\n"


def decode(line: str) -> dict[str, str]:
    fields = (field.partition("=") for field in line.rstrip("\n").split("\t") if field)
    return {name: value for name, _, value in fields}
