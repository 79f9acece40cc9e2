# What the traced guest does: it starts the trace, switches tasks for a while, and panics.

./marker
usleep 20000 | cat
echo c >/proc/sysrq-trigger
