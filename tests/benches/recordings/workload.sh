# What the recorded kernel does last: file systems, pipes and new processes.

for round in 1 2 3; do
    find /sys/devices /proc/1 -type f | head -n 300 | xargs -n 100 ls -l >/listing
    cat /proc/meminfo /proc/self/maps /listing | sort | md5sum >/dev/null
done
