"""Prints the track, the stack and the duration of each slice of a Perfetto file, as the slices end.

Fails on a field that the schema lacks, a name or track that was never declared, a time that goes
back, and a slice that does not both begin and end.
"""

import sys
from collections import defaultdict
from pathlib import Path

from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TracePacket, TrackEvent

trace = Trace.FromString(Path(sys.argv[1]).read_bytes())
size = trace.ByteSize()
trace.DiscardUnknownFields()
assert trace.ByteSize() == size, "the schema lacks some fields"

tracks, names, stacks, times = {}, {}, defaultdict(list), defaultdict(int)
for packet in trace.packet:
    sequence, event = packet.trusted_packet_sequence_id, packet.track_event
    assert sequence != 0
    if packet.sequence_flags & TracePacket.SEQ_INCREMENTAL_STATE_CLEARED:
        names[sequence] = {}
    names[sequence].update((name.iid, name.name) for name in packet.interned_data.event_names)
    if packet.HasField("track_descriptor"):
        tracks[packet.track_descriptor.uuid] = packet.track_descriptor.name
        continue
    track, now = tracks[event.track_uuid], packet.timestamp
    assert packet.HasField("timestamp") and now >= times[track]
    times[track], stack = now, stacks[track]
    if event.type == TrackEvent.TYPE_SLICE_BEGIN:
        assert packet.sequence_flags & TracePacket.SEQ_NEEDS_INCREMENTAL_STATE
        stack.append((names[sequence][event.name_iid], now))
    elif event.type == TrackEvent.TYPE_SLICE_END:
        path = "/".join(name for name, _ in stack)
        print(track, path, now - stack.pop()[1], sep="\t")
    else:
        assert event.type == TrackEvent.TYPE_INSTANT and event.name
assert not any(stacks.values()), "some slices never end"
