# What the first guest does: it sends its symbols to the second serial port.

stty -F /dev/ttyS1 raw
gzip -1 </proc/kallsyms >/dev/ttyS1
