"""For gdb: prints the size of each pt_ structure in a file, the place of each field, and each constant."""

import re

import gdb


def fields(path, kind, offset):
    for field in kind.fields():
        inner, place = field.type.strip_typedefs(), offset + field.bitpos
        print(f"{path}.{field.name} at {place} takes {field.bitsize or 8 * inner.sizeof}")
        if inner.code in (gdb.TYPE_CODE_STRUCT, gdb.TYPE_CODE_UNION):
            fields(f"{path}.{field.name}", inner, place)


for name in re.findall(r"(?:struct|enum) pt_\w+", gdb.execute("info types pt_", to_string=True)):
    kind = gdb.lookup_type(name)
    print(f"{name} takes {8 * kind.sizeof}")
    if kind.code == gdb.TYPE_CODE_ENUM:
        print(*(f"{field.name} is {field.enumval}" for field in kind.fields()), sep="\n")
    else:
        fields(name, kind, 0)
