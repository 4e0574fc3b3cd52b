"""Train TAGNN with your own loop over PyG `Batch`es, on generated sessions."""

import torch

from pyg_seqrec import read_log
from pyg_seqrec.data import SequenceDataset, SequenceLoader
from pyg_seqrec.datasets.generated import generated_sessions
from pyg_seqrec.models import TAGNN

torch.manual_seed(0)
log = read_log(generated_sessions())
sessions = log.sequences.to_lists()  # item ids as rows of the catalogue, from 0
train = SequenceDataset(sessions[:-300], max_events=20)
test = SequenceDataset(sessions[-300:], max_events=20)

model = TAGNN(num_items=len(log.vocabulary), hidden_channels=32)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for epoch in range(1, 3):
    for batch in SequenceLoader(train, batch_size=256, shuffle=True):
        optimizer.zero_grad()
        loss = model.loss(batch)
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch}: loss {loss:.3f}")

model.eval()
hits = 0
for batch in SequenceLoader(test, batch_size=256):
    scores, items = model.top_k(batch, k=10)
    hits += (items == batch.y.unsqueeze(1)).sum().item()
hit_rate = hits / len(test)
print(f"HR@10 over {model.num_items} items: {hit_rate:.2f}")
