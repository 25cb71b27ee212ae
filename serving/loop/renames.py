"""Which of two models' classes are the same class under different names."""

from newkind.core.card import ModelCard, unnamed_label


def class_names(card: ModelCard) -> set[str]:
    """The labels that a person gave. The others are numbers, which mean nothing elsewhere."""
    return {c.label for c in card.clusters if c.label != unnamed_label(c.id)}


def renamed_classes(old: ModelCard, new: ModelCard) -> dict[str, str]:
    """The new name of each class that was renamed, or merged into another. Its id says which."""
    if not _share_ids(old, new):
        return {}
    new_labels = {cluster.id: cluster.label for cluster in new.clusters}
    new_names = class_names(new)
    gone = class_names(old) - new_names
    return {
        cluster.label: new_labels[cluster.id]
        for cluster in old.clusters
        if cluster.label in gone and new_labels.get(cluster.id) in new_names
    }


def _share_ids(old: ModelCard, new: ModelCard) -> bool:
    """Rounds of one project keep each class's id. Unrelated runs number their classes anew."""
    if old.run_id == new.run_id:
        return True
    in_both = class_names(old) & class_names(new)
    new_labels = {cluster.id: cluster.label for cluster in new.clusters}
    with_same_id = {c.label for c in old.clusters if new_labels.get(c.id) == c.label}
    return bool(in_both) and in_both <= with_same_id
