"""TAGNN's target attention on top of a GRU, on generated sessions."""

import torch
from torch_geometric.utils import to_dense_batch

from pyg_seqrec import read_log
from pyg_seqrec.data import SequenceDataset, SequenceLoader
from pyg_seqrec.datasets.generated import generated_sessions
from pyg_seqrec.nn import TargetAttention


class AttentiveGRU(torch.nn.Module):
    def __init__(self, num_items, channels=32):
        super().__init__()
        self.items = torch.nn.Parameter(0.1 * torch.randn(num_items, channels))
        self.gru = torch.nn.GRU(channels, channels, batch_first=True)
        self.attention = TargetAttention(channels, context_channels=channels)

    def forward(self, batch):
        """All that the scores need from the sessions, for any candidates."""
        events, session = batch.x[batch.event_index], batch.batch[batch.event_index]
        x, mask = to_dense_batch(self.items[events], session)
        states, _ = self.gru(x)
        last = states[torch.arange(len(x)), mask.sum(1) - 1]
        return self.attention.queries(states[mask], context=last, batch=session)


torch.manual_seed(0)
log = read_log(generated_sessions())
sessions = log.sequences.to_lists()
train = SequenceDataset(sessions[:-300], max_events=10)
test = SequenceDataset(sessions[-300:], max_events=10)

model = AttentiveGRU(len(log.vocabulary))
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
for _ in range(2):
    for batch in SequenceLoader(train, batch_size=256, shuffle=True):
        optimizer.zero_grad()
        TargetAttention.loss(model(batch), model.items, batch.y).backward()
        optimizer.step()

with torch.no_grad():
    (batch,) = SequenceLoader(test, batch_size=len(test))
    scores, items = TargetAttention.top_k(model(batch), model.items, k=10)
hit_rate = (items == batch.y.unsqueeze(1)).any(1).float().mean().item()
print(f"HR@10 over {len(model.items)} items: {hit_rate:.2f}")
