//! The on-disk log: its signatures.
#![allow(warnings)]
use bytes::Bytes; use guichet_model::*; use std::ops::Range;
#[derive(Debug, thiserror::Error)] #[error("x")] pub struct Error; impl Error { pub fn is_damage(&self)->bool{todo!()} }
type R<T> = Result<T,Error>;
#[derive(Clone,Debug)] pub struct Entry{pub index:u64,pub term:u64,pub data:Bytes}
pub enum Body{Empty,Members(Bytes),Command(Bytes),Records{appended_ms:i64,flags:u8,batch:Bytes}}
impl Body{pub fn decode(_:&Bytes)->R<Self>{todo!()} pub fn encode(&self)->Bytes{todo!()}}
pub struct UnplacedRecords; impl UnplacedRecords{pub fn new(_:&[u8],_:u8)->Self{todo!()} pub fn place(self,_:i64,_:i32,_:i64)->Bytes{todo!()}}
#[derive(Clone,Copy,Default,PartialEq)] pub struct Vote{pub term:u64,pub voted_for:u64}
#[derive(Clone)] pub struct Checkpoint{pub index:u64,pub term:u64,pub state:Bytes}
#[derive(Clone)] pub struct Identity{pub disk_id:uuid::Uuid,pub cluster_id:Option<String>,pub created_through:u64}
pub struct Recovered{pub log:Log,pub replica:ReplicaId,pub vote:Vote,pub commit:u64,pub checkpoint:Option<Checkpoint>,pub tail:Vec<Entry>}
#[derive(Clone)] pub struct DataDir; impl DataDir{pub fn open(_:&std::path::Path,_:BrokerId)->R<Self>{todo!()} pub fn identity(&self)->Identity{todo!()} pub fn save_identity(&self,_:Identity)->R<()>{todo!()} pub fn logs(&self)->R<Vec<LogId>>{todo!()}
pub fn create(&self,_:LogId,_:ReplicaId,_:Option<Checkpoint>)->R<Log>{todo!()} pub fn recover(&self,_:LogId)->R<Recovered>{todo!()} pub fn remove(&self,_:LogId)->R<()>{todo!()} pub fn set_aside(&self,_:LogId)->R<()>{todo!()} pub fn stage(&self,_:LogId)->R<Staging>{todo!()}}
pub struct Staging; pub struct Staged; impl Staging{pub fn append(&mut self,_:&[Entry])->R<()>{todo!()} pub fn finish(self,_:Checkpoint)->R<Staged>{todo!()}}
pub struct Log; impl Log{pub fn append(&mut self,_:&[Entry])->R<()>{todo!()} pub fn sync(&mut self)->R<()>{todo!()} pub fn save_vote(&mut self,_:Vote)->R<()>{todo!()} pub fn note_commit(&mut self,_:u64)->R<()>{todo!()} pub fn save_checkpoint(&mut self,_:&Checkpoint)->R<()>{todo!()} pub fn install(&mut self,_:Staged)->R<()>{todo!()} pub fn release_files(&mut self){} pub fn reader(&self)->LogReader{todo!()}}
#[derive(Clone)] pub struct LogReader; impl LogReader{pub fn first_index(&self)->u64{0} pub fn entries(&self,_:Range<u64>,_:usize)->R<Vec<Entry>>{todo!()} pub fn stored(&self,_:u64,_:u64,_:usize)->R<Vec<Entry>>{todo!()} pub fn records(&self,_:i64,_:u64,_:usize)->R<Vec<Entry>>{todo!()}}
